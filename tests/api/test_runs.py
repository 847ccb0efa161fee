import math

import pytest
from pydantic import TypeAdapter

from monitor.model.config import RunConfig
from monitor.model.run import Status
from monitor.model.stored import EventKind, RunEvent
from monitor.model.views import RunView
from tests.support.made_up import MadeUpRun


def test_a_run_has_its_declared_shape(api, database):
    run = MadeUpRun(database, total_steps=100, seconds_per_step=2.0)
    run.log({10: {"loss": 1.5}, 20: {"loss": 1.25}})
    run.fire(step=20)

    answer = api.get(f"/api/v1/runs/{run.id}").json()

    TypeAdapter(RunView).validate_python(answer, strict=True)
    assert (answer["name"], answer["step"], answer["eta_seconds"]) == ("sft-7b", 20, 160)
    assert answer["metrics"]["loss"]["last"] == 1.25
    assert api.get("/api/v1/runs").json() == {"runs": [answer], "next": None}


def test_non_finite_numbers_are_strings_everywhere(api, database):
    run = MadeUpRun(database, loss_scale=math.inf, config=RunConfig(learning_rate=math.nan))
    run.log({1: {"loss": math.inf}, 2: {"loss": -math.inf}, 3: {"loss": math.nan}})
    overflow = RunEvent(EventKind.OVERFLOW, 1, 2, None, {"scale_before": math.inf})
    run.write("add_events", run.id, [overflow])
    path = f"/api/v1/runs/{run.id}"

    answer = api.get(path).json()

    assert (answer["loss_scale"], answer["config"]["learning_rate"]) == ("inf", "nan")
    assert answer["metrics"]["loss"]["last"] == "nan"
    assert api.get(f"{path}/metrics/loss").json()["values"] == ["inf", "-inf", "nan"]
    assert api.get(f"{path}/events").json()["events"][0]["data"] == {"scale_before": "inf"}
    assert api.get("/api/v1/overview").json()["runs"][0]["loss"] == "nan"


def test_paging_visits_each_run_of_a_state_once(api, database):
    states = [Status.RUNNING, Status.FINISHED] * 5
    ids = [MadeUpRun(database, f"run-{n}", status=state).id for n, state in enumerate(states)]

    pages, query = [], {"state": "finished", "limit": 2}
    while query.get("after", 0) is not None:
        page = api.get("/api/v1/runs", params=query).json()
        pages.append([run["id"] for run in page["runs"]])
        query["after"] = page["next"]

    assert pages == [ids[1:4:2], ids[5:8:2], ids[9:]]


@pytest.mark.parametrize(
    ("name", "in_url"),
    [
        ("rewards/chosen", "rewards/chosen"),
        ("rewards/chosen", "rewards%2Fchosen"),
        ("time/", "time/"),
        ("mfu (%) ?#", "mfu%20(%25)%20%3F%23"),
        ("损失", "%E6%8D%9F%E5%A4%B1"),
    ],
)
def test_a_metric_may_have_any_name(api, database, name, in_url):
    run = MadeUpRun(database)
    run.log({5: {name: 0.5}})

    answer = api.get(f"/api/v1/runs/{run.id}/metrics/{in_url}").json()

    assert answer == {"steps": [5], "times": [None], "values": [0.5]}


def test_a_series_is_thinned_by_default_and_whole_in_a_window(api, database):
    run = MadeUpRun(database)
    run.log({step: {"loss": 9.0 if step == 1234 else 1.0} for step in range(5000)})
    path = f"/api/v1/runs/{run.id}/metrics/loss"

    thinned = api.get(path).json()["values"]
    window = api.get(path, params={"from_step": 1230, "to_step": 1235}).json()

    assert len(thinned) <= 2000
    assert 9.0 in thinned
    assert window["steps"] == list(range(1230, 1236))
    assert len(api.get(path, params={"max_points": 5000}).json()["values"]) == 5000
    for few in (1, 2, 3, 10):
        assert 0 < len(api.get(path, params={"max_points": few}).json()["values"]) <= few


def test_events_are_filtered_by_kind_and_paged(api, database):
    run = MadeUpRun(database)
    kinds = [EventKind.OVERFLOW, EventKind.RESTART, EventKind.OVERFLOW]
    run.write("add_events", run.id, [RunEvent(k, 1, n, None, {}) for n, k in enumerate(kinds)])
    path = f"/api/v1/runs/{run.id}/events?kind=overflow&limit=1"

    first = api.get(path).json()
    second = api.get(f"{path}&after={first['next']}").json()

    assert [event["step"] for event in first["events"] + second["events"]] == [0, 2]
    assert second["next"] is None


def test_a_merged_run_answers_as_the_survivor_on_every_route(api, database):
    survivor, absorbed = MadeUpRun(database, "kept"), MadeUpRun(database, "gone")
    survivor.log({1: {"loss": 2.0}})
    survivor.print("step 1")
    survivor.write("merge_runs", absorbed.id, survivor.id)

    for tail in ("", "/metrics/loss", "/events", "/logs"):
        old, new = (api.get(f"/api/v1/runs/{run.id}{tail}") for run in (absorbed, survivor))
        assert (old.status_code, old.json()) == (200, new.json())
    assert new.json() == {"logs": [{"id": 1, "file": "train.log", "lines": ["step 1"]}]}
    assert [run["name"] for run in api.get("/api/v1/overview").json()["runs"]] == ["kept"]


def test_what_does_not_exist_is_named(api, database):
    MadeUpRun(database)
    missing = {
        "runs/7": "run 7",
        "runs/7/events": "run 7",
        "runs/7/logs": "run 7",
        "runs/7/metrics/loss": "run 7",
        "runs/1/metrics/loss": "metric 'loss' in run 1",
        "alerts/3": "alert 3",
    }
    for path, what in missing.items():
        answer = api.get(f"/api/v1/{path}")
        assert (answer.status_code, answer.json()) == (404, {"detail": f"There is no {what}."})


def test_the_overview_lists_firing_alerts_alone(api, database):
    run = MadeUpRun(database)
    run.fire()
    run.resolve()
    run.fire()
    api.post("/api/v1/alerts/2/ack")

    [row] = api.get("/api/v1/overview").json()["runs"]

    assert row["firing"] == [{"kind": "nan", "severity": "critical", "acked": True, "rule": None}]
    assert row["loss"] is None


def test_a_sparkline_falls_back_on_the_loss_scale(api, database):
    both, scaled, bare = (MadeUpRun(database, name) for name in "abc")
    both.log({step: {"loss": 1.0, "loss_scale": 8.0} for step in range(500)})
    scaled.log({1: {"loss_scale": 4.0}})

    answer = api.get("/api/v1/sparklines", params={"run_id": [both.id, scaled.id, bare.id]})

    first, second = answer.json()["sparklines"]
    assert (first["run_id"], first["metric"]) == (both.id, "loss")
    assert 10 < len(first["values"]) <= 64
    assert second == {"run_id": scaled.id, "metric": "loss_scale", "steps": [1], "values": [4.0]}
