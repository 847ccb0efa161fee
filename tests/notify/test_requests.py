"""Each service's own request, its limits, and log text that tries to be more than text."""

import base64
import re

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from monitor.model.run import Checkpoint, CheckpointStatus
from monitor.notify import pacing
from monitor.notify.channels.teams import Teams
from monitor.store.alerts.channels import ChannelStatus
from tests.notify.scene import hook
from tests.support.receiver import SECRET_PATH, Reply

HOSTILE = "<!channel> @everyone <@U1> [x](http://e.example) ``` *b* & \r\nBcc: e@e.example"
HUGE = {
    "summary": "é<&`*" * 3000,
    "advice": '"\\_>' * 3000,
    "evidence": tuple(f"{n} " + '<"&字`' * 400 for n in range(60)),
}


@pytest.fixture
def sent(scene, receiver):
    """The request for one alert, of a run with that name."""

    def send(type, name="sft", settings=None, **alert):
        scene.notify(hook(receiver, type=type, **settings or {}), public_url="http://t.example")
        scene.run(name, last_good_checkpoint=name).fire(**alert)
        return receiver.wait_for(1)[0]

    return send


def test_a_webhook_gets_each_change_as_it_was_then(scene, receiver):
    notifier = scene.notify(hook(receiver), start=False)
    run = scene.run()
    number = run.fire("loss_scale_collapse", "warning")
    run.worsen(number)
    run.resolve(number)
    notifier.start()
    requests = receiver.wait_for(3)
    bodies = [request.json for request in requests]
    alerts = [body["data"]["alert"] for body in bodies]
    assert [body["type"] for body in bodies] == ["alert.firing", "alert.updated", "alert.resolved"]
    assert [alert["severity"] for alert in alerts] == ["warning", "critical", "critical"]
    assert [alert["state"] for alert in alerts] == ["firing", "firing", "resolved"]
    assert list(bodies[0]) == ["type", "timestamp", "data"]
    assert list(bodies[0]["data"]) == ["run", "alert"]
    assert bodies[0]["data"]["run"]["name"] == "sft"
    assert set(alerts[0]) == set(scene.alerts()[0])
    assert len({request.headers["webhook-id"] for request in requests}) == 3
    assert "webhook-signature" not in requests[0].headers


def test_a_signature_passes_the_standard_library_on_every_try(scene, receiver):
    secret = "whsec_" + base64.b64encode(bytes(range(32))).decode()
    receiver.answer(Reply(503, headers={"Retry-After": "1"}))
    scene.notify(hook(receiver, secret=secret))
    scene.run("läuft").fire()
    first, second = receiver.wait_for(2)
    for request in (first, second):
        assert Webhook(secret).verify(request.body, request.headers) == request.json
    assert first.headers["webhook-id"] == second.headers["webhook-id"]
    assert first.headers["webhook-timestamp"] < second.headers["webhook-timestamp"]
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(first.body.replace(b"nan", b"NAN"), first.headers)


def test_a_webhook_stays_small_for_a_run_with_a_long_past(scene, receiver):
    run = scene.run(last_good_checkpoint="checkpoint-3")
    run.log(1, loss=1.0, **{f"a_metric_{n}": 1.0 for n in range(150)})
    saves = [Checkpoint(f"checkpoint-{n}", n, CheckpointStatus.WHOLE) for n in range(500)]
    with scene.writer() as writer:
        writer.save_checkpoints(run.id, saves)
    for _ in range(60):
        run.fire("loss_spike", "warning", history=True, evidence=("x" * 300,) * 10)
    scene.notify(hook(receiver))
    run.fire(evidence=HUGE["evidence"])
    [request] = receiver.wait_for(1)
    shown = request.json["data"]["run"]
    assert len(request.body) < 20_000
    assert "loss" in shown["metrics"]
    assert {"checkpoint-3", "checkpoint-499"} <= {save["name"] for save in shown["checkpoints"]}
    assert shown["alerts"][-1]["kind"] == "nan"


def test_a_redirect_is_not_followed(scene, receiver, new_receiver):
    other = new_receiver()
    receiver.answer(Reply(307, headers={"Location": other.url}))
    scene.notify(hook(receiver))
    scene.run().fire()
    scene.wait_for_states("failed")
    assert not other.requests


@pytest.mark.parametrize(("type", "status"), [("webhook", 410), ("discord", 404)])
def test_a_target_that_is_gone_is_left_alone_until_a_restart(scene, receiver, type, status):
    receiver.answer(Reply(status))
    scene.notify(hook(receiver, type=type))
    run = scene.run()
    run.fire()
    run.fire("crash")
    scene.drain()
    scene.wait_for_states("failed", "pending")
    scene.notify(hook(receiver, type=type))
    scene.wait_for_states("failed", "delivered")


def slack_texts(body):
    return [block.get("text") or block["elements"][0] for block in body["blocks"]]


def test_slack_shows_log_text_as_text(sent):
    request = sent("slack", HOSTILE, summary=HOSTILE, advice=HOSTILE, evidence=(HOSTILE,))
    assert re.findall(r"<(.{4})", request.body.decode()) == ["http"]
    assert request.json["mrkdwn"] is False
    evidence, link = (text for text in slack_texts(request.json) if text["type"] == "mrkdwn")
    assert evidence["verbatim"]
    assert link["verbatim"]
    assert evidence["text"].count("`") == 6
    assert "&lt;!channel&gt;" in evidence["text"]


def test_slack_keeps_to_its_sizes_after_escaping(sent):
    body = sent("slack", "&" * 200, **HUGE).json
    header, *rest = (text["text"] for text in slack_texts(body))
    assert 0 < len(header) <= 150
    assert all(0 < len(text) <= 3000 for text in rest)
    assert not any(re.search(r"&(?!amp;|lt;|gt;)", text) for text in (header, *rest))
    [evidence] = [text for text in rest if text.startswith("```")]
    assert evidence.startswith("```0 ")
    assert "\n59 " in evidence


def test_slack_gets_one_message_a_second(scene, receiver):
    scene.notify(hook(receiver, type="slack"))
    run = scene.run()
    run.resolve(run.fire())
    first, second = receiver.wait_for(2)
    assert second.at - first.at >= 0.99
    assert second.json["text"].startswith("✅ sft: NaN resolved. Steps resumed.")


def test_later_alerts_read_as_the_incident_growing_worse(scene, receiver):
    scene.notify(hook(receiver, type="ntfy"))
    run = scene.run()
    first = run.fire("loss_scale_collapse", "warning")
    run.worsen(first)
    run.fire("nan", incident=first)
    run.fire("crash", incident=first)
    run.fire("disk_low", "warning")
    assert [request.json["title"] for request in receiver.wait_for(5)] == [
        "🟠 sft: loss scale collapse",
        "🔴 sft got worse: loss scale collapse is now critical",
        "🔴 sft got worse: NaN after loss scale collapse",
        "🔴 sft got worse: crash after loss scale collapse and NaN",
        "🟠 sft: low disk space",
    ]


def test_discord_pings_no_one_and_waits_for_the_save(sent, receiver):
    thread = {"url": f"{receiver.url}?thread_id=7"}
    request = sent("discord", HOSTILE, thread, summary=HOSTILE, evidence=(HOSTILE,))
    assert request.path == f"{SECRET_PATH}?thread_id=7&wait=true"
    assert request.json["allowed_mentions"] == {"parse": []}
    prose, code, _ = request.json["embeds"][0]["description"].split("```")
    assert r"\@everyone \<\@U1\> \[x\](http://e.example) \`\`\` \*b\*" in prose
    assert "@everyone <@U1>" in code


@pytest.mark.parametrize("host", ["login1:8765", "localhost", "[fd00::1]", "t.example.org"])
def test_discord_gets_a_link_only_where_it_takes_one(scene, receiver, host):
    scene.notify(hook(receiver, type="discord"), public_url=f"http://{host}")
    scene.run().fire()
    [embed] = receiver.wait_for(1)[0].json["embeds"]
    link = f"http://{host}/#/runs/1"
    if host.endswith(".org"):
        assert embed["url"] == link
    else:
        assert ("url" in embed, embed["footer"]["text"]) == (False, link)


def test_teams_is_sent_no_more_than_a_flow_may_post():
    status, times = ChannelStatus("teams", 0, 0), [0.0]
    for _ in range(60):
        pacing.note_try(status, Teams.RATE, None, times[-1])
        times.append(times[-1] + pacing.seconds_until_ready(status, Teams.RATE, times[-1]))
    assert max(sum(start <= at <= start + 300 for at in times) for start in times) == 25


def test_discord_keeps_to_its_sizes(sent):
    [embed] = sent("discord", "*" * 200, **HUGE).json["embeds"]
    fields = [text for field in embed["fields"] for text in (field["name"], field["value"])]
    assert len(embed["title"]) <= 256
    assert len(embed["description"]) <= 4096
    assert len("".join([embed["title"], embed["description"], *fields])) <= 6000


def test_discord_says_in_its_body_how_long_to_wait(scene, receiver):
    receiver.answer(Reply(429, '{"retry_after": 1.25, "global": false}'))
    scene.notify(hook(receiver, type="discord"))
    scene.run().fire()
    first, second = receiver.wait_for(2)
    assert second.at - first.at >= 1.25


def test_teams_gets_a_card_with_no_markdown_and_under_its_size(sent):
    request = sent("teams", HOSTILE, **HUGE)
    [attachment] = request.json["attachments"]
    card = attachment["content"]
    assert request.json["type"] == "message"
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert (card["type"], card["version"]) == ("AdaptiveCard", "1.2")
    assert {element["type"] for element in card["body"]} == {"RichTextBlock"}
    assert len(request.body) < 28_000


def test_pagerduty_resolves_only_after_its_trigger_was_accepted(scene, receiver):
    receiver.answer(Reply(500))
    receiver.default = Reply(202)
    scene.notify(hook(receiver, type="pagerduty", routing_key="K3Y"))
    run = scene.run()
    number = run.fire("loss_scale_collapse", "warning", summary=HUGE["summary"])
    run.worsen(number)
    run.resolve(number)
    run.fire()
    events = [request.json for request in receiver.wait_for(5)]
    assert [event["event_action"] for event in events] == [*["trigger"] * 3, "resolve", "trigger"]
    assert len({event["dedup_key"] for event in events[:4]}) == 1
    assert events[4]["dedup_key"] != events[0]["dedup_key"]
    assert {event["routing_key"] for event in events} == {"K3Y"}
    assert [event["payload"]["severity"] for event in events[1:3]] == ["warning", "critical"]
    assert events[0]["payload"]["source"] == "node1"
    assert len(events[0]["payload"]["summary"]) <= 1024


def test_ntfy_gets_json_at_its_root_and_never_an_attachment(sent):
    request = sent("ntfy", HOSTILE, {"token": "tk_1"}, **HUGE)
    body = request.json
    assert (request.path, body["topic"], body["priority"]) == ("/hook/", "T0PS3CRET", 5)
    assert request.headers["authorization"] == "Bearer tk_1"
    assert len(body["message"].encode()) <= 4096
    assert "Next step: " in body["message"]
    assert "\n" not in body["title"]
    assert "markdown" not in body
