import pytest
from pydantic import ValidationError

from monitor.model.errors import TrainmonError
from monitor.notify.endpoint import endpoints
from monitor.notify.settings import NotifySettings

URL = "http://127.0.0.1:9/T0PS3CRET"


def ready(*channels, **settings):
    return endpoints(NotifySettings(channel=channels, **settings))


def test_a_name_from_a_url_is_stable_and_shows_none_of_it():
    def names(*webhooks):
        return [
            endpoint.name for endpoint in endpoints(NotifySettings().with_urls(webhooks, [URL]))
        ]

    first, second, slack = names(URL, URL + "2", URL)
    assert names(URL + "2", URL) == [second, first, slack]
    assert len({first, second, slack}) == 3
    assert (first[:-6], slack[:-6]) == ("webhook-", "slack-")
    int(first[-6:], 16)


def test_a_url_given_by_flag_and_in_the_file_is_one_channel():
    settings = NotifySettings(channel=[{"type": "slack", "name": "team", "url": URL}])
    assert [endpoint.name for endpoint in endpoints(settings.with_urls([], [URL]))] == ["team"]


def test_secrets_come_from_a_variable_or_a_file_and_never_show(tmp_path, monkeypatch):
    (tmp_path / "key").write_text("\ufeffK3Y\r\n")
    monkeypatch.setenv("PAGER", URL)
    written = {"type": "pagerduty", "url": {"env": "PAGER"}}
    written["routing_key"] = {"file": str(tmp_path / "key")}
    settings = NotifySettings(channel=[written], heartbeat_url=URL)
    assert endpoints(settings)[0].secrets == {"url": URL, "routing_key": "K3Y"}
    assert "T0PS3CRET" not in f"{settings!r} {settings.model_dump()} {settings.model_dump_json()}"


@pytest.mark.parametrize(
    ("url", "why"),
    [
        ("hooks.example/T0PS3CRET", "must start with http"),
        ("ftp://127.0.0.1/T0PS3CRET", "must start with http"),
        ("http:///T0PS3CRET", "host"),
        ("http://[::1/T0PS3CRET", "host"),
        ("http://a..b/T0PS3CRET", "host"),
        ("http://127.0.0.1:T0PS3CRET/", "port"),
        ("http://127.0.0.1:99999/T0PS3CRET", "port"),
        ("http://127.0.0.1/T0PS3CRET\nx", "control"),
    ],
)
def test_a_malformed_url_gets_one_line_that_does_not_repeat_it(url, why):
    with pytest.raises(TrainmonError, match=f"^the --slack URL .*{why}.*$") as caught:
        NotifySettings().with_urls([], [url])
    assert "T0PS3CRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("channel", "message"),
    [
        ({"url": {"env": "NO_SUCH"}}, "channel webhook: url: the variable NO_SUCH is not set"),
        ({"url": {"file": "/no/such"}}, "url: cannot read /no/such: No such file"),
        ({"secret": "not base64!"}, "secret must be base64"),
        ({"type": "ntfy", "url": "http://127.0.0.1:9/"}, "url must end in a topic"),
    ],
)
def test_a_secret_is_checked_only_when_it_is_needed(channel, message):
    settings = NotifySettings(channel=[{"type": "webhook", "url": URL, **channel}])
    with pytest.raises(TrainmonError, match=message):
        endpoints(settings)


def test_two_channels_of_one_name_and_a_missing_ca_file_are_refused():
    twins = [{"type": "slack", "name": "team", "url": URL + n} for n in "12"]
    with pytest.raises(TrainmonError, match="two channels are named team"):
        ready(*twins)
    with pytest.raises(TrainmonError, match="ca_file /no/such: No such file"):
        ready(twins[0], ca_file="/no/such")


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ({"channel": [{"type": "slak", "url": URL}]}, "one of webhook, slack"),
        ({"channel": [URL]}, "needs a `type`"),
        ({"channel": [{"type": "slack", "uri": URL}]}, "channel.0.uri"),
        ({"channel": [{"type": "slack", "url": [URL]}]}, "must be a string"),
        ({"channel": [{"type": "slack", "url": URL, "kinds": ["nans"]}]}, "channel.0.kinds"),
        ({"channel": [{"type": "email", "to": "a@example.org", "password": URL}]}, "together"),
        ({"public_url": "trainmon.example"}, "must start with http"),
        ({"action": [{"name": "a"}]}, "needs a `command`"),
        ({"action": [{"name": "a", "command": "scancel 1"}]}, "no shell"),
        ({"action": [{"name": "a", "command": ["scancel", "{jobid}"]}]}, "is not one of"),
        ({"action": [{"name": "a", "command": ["{run}"]}]}, "program itself"),
        ({"action": [{"name": "a", "stop_job": True}] * 2}, "same name"),
    ],
)
def test_a_mistake_is_named_without_its_value(written, words):
    with pytest.raises(ValidationError, match=words) as caught:
        NotifySettings(**written)
    assert "T0PS3CRET" not in str(caught.value)
