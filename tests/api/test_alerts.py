import pytest

from monitor.model.alerts import Kind
from tests.support.made_up import MadeUpRun

SILENCES = "/api/v1/silences"
LATER = "2999-01-01T00:00:00Z"


def test_alerts_are_filtered_by_state_and_run(api, database):
    first, second = MadeUpRun(database, "a"), MadeUpRun(database, "b")
    first.fire(Kind.STALL)
    first.resolve(Kind.STALL)
    first.fire(Kind.NAN)
    second.fire(Kind.CRASH)

    def kinds(**query):
        return [alert["kind"] for alert in api.get("/api/v1/alerts", params=query).json()["alerts"]]

    assert kinds() == ["stall", "nan", "crash"]
    assert kinds(state="firing") == ["nan", "crash"]
    assert kinds(state="firing", run_id=first.id) == ["nan"]
    assert kinds(limit=1, after=api.get("/api/v1/alerts?limit=1").json()["next"]) == ["nan"]


def test_an_acknowledged_alert_keeps_firing(api, database):
    MadeUpRun(database).fire()

    acknowledged = api.post("/api/v1/alerts/1/ack").json()

    assert acknowledged["acked_at"].endswith("Z")
    assert acknowledged["state"] == "firing"
    assert api.post("/api/v1/alerts/1/ack").json() == acknowledged
    assert api.get("/api/v1/alerts/1").json() == acknowledged
    assert api.post("/api/v1/alerts/2/ack").status_code == 404


@pytest.mark.parametrize("way_to_end", ["/{id}", "?id={id}"])
def test_a_silence_is_listed_until_it_is_ended(api, way_to_end):
    asked = {"run": "sweep-*", "kind": "stall", "until": LATER, "comment": "slow disk"}

    added = api.post(SILENCES, json=asked)

    assert added.status_code == 201
    assert added.json().items() >= asked.items()
    assert api.get(SILENCES).json() == {"silences": [added.json()]}
    path = SILENCES + way_to_end.format(id=added.json()["id"])
    assert [api.delete(path).status_code for _ in range(2)] == [204, 404]
    assert api.get(SILENCES).json() == {"silences": []}


def test_a_delete_with_no_id_ends_nothing(api):
    api.post(SILENCES, json={"until": LATER})

    assert api.delete(SILENCES).status_code == 422
    assert len(api.get(SILENCES).json()["silences"]) == 1


def test_silences_can_be_narrowed_to_a_run(api):
    for run in ("sweep-*", "sft", None):
        api.post(SILENCES, json={"run": run, "kind": "nan", "until": LATER})

    covering = api.get(SILENCES, params={"run": "sweep-3"}).json()["silences"]

    assert [silence["run"] for silence in covering] == ["sweep-*", None]


@pytest.mark.parametrize("until", ["2999-01-01T00:00:00", "2999-01-01T02:00:00+02:00", 32472144e6])
def test_an_end_is_kept_in_utc(api, until):
    assert api.post(SILENCES, json={"until": until}).json()["until"] == LATER


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"until": "2001-01-01T00:00:00Z"}, "future"),
        ({"until": "tomorrow"}, "until"),
        ({"run": "sft"}, "until"),
        ({"until": LATER, "kind": "nans"}, "loss_scale_collapse"),
        ({"until": LATER, "runs": "sft"}, "runs"),
        ({"until": LATER, "run": "\0"}, "run"),
        ({"until": LATER, "comment": "x" * 5000}, "4000"),
    ],
)
def test_a_wrong_silence_is_refused_with_its_cause(api, body, named):
    answer = api.post(SILENCES, json=body)

    assert answer.status_code == 422
    assert named in answer.text
    assert api.get(SILENCES).json() == {"silences": []}


def test_json_that_is_sent_as_a_form_is_told_what_it_lacks(api):
    form = {"content-type": "application/x-www-form-urlencoded"}

    answer = api.post(SILENCES, content=f'{{"until": "{LATER}"}}', headers=form)

    assert answer.status_code == 422
    assert "Content-Type: application/json" in answer.json()["detail"]


def test_a_silence_says_which_runs_it_covers_and_ignores_stray_spaces(api, database):
    for name in ("sweep-1", "sweep-2", "other"):
        MadeUpRun(database, name)
    silence = {"run": "sweep-* ", "until": "2099-01-01T00:00:00Z"}

    preview = api.get("/api/v1/silences/preview", params={"run": silence["run"]}).json()
    assert (preview["runs"], "stall" in preview["kinds"]) == (2, True)
    assert api.post("/api/v1/silences", json=silence | {"run": " "}).status_code == 422
    assert api.post("/api/v1/silences", json=silence).json()["run"] == "sweep-*"
    assert [each["run_ids"] for each in api.get("/api/v1/overview").json()["silences"]] == [[1, 2]]
