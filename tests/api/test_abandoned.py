"""A run that was rolled back: the steps that count, and those that were thrown away."""

from math import nan

import pytest

from tests.support.made_up import MadeUpRun


@pytest.fixture
def rolled_back(database):
    run = MadeUpRun(database)
    run.log({n: {"loss": 2.0 if n < 80 else nan, "acc": n / 100} for n in range(10, 101, 10)})
    run.resume(50)
    run.log({55: {"loss": 1.5}, 65: {"loss": 1.4}, 70: {"loss": 1.3}})
    return run


def test_kept_steps_end_with_the_live_attempt(api, rolled_back):
    def steps(name, **query):
        return api.get(f"/api/v1/runs/1/metrics/{name}", params=query).json()["steps"]

    assert steps("loss")[-1] == 100
    assert steps("loss", kept_only=True) == [10, 20, 30, 40, 50, 55, 65, 70]
    assert steps("acc", kept_only=True) == [10, 20, 30, 40, 50]
    [outline] = api.get("/api/v1/sparklines?run_id=1").json()["sparklines"]
    assert outline["values"][-3:] == [1.5, 1.4, 1.3]


def test_abandoned_steps_include_those_that_were_taken_again(api, rolled_back):
    rolled_back.resume(55)
    rolled_back.log({60: {"loss": 1.0}})

    first, second = api.get("/api/v1/runs/1/abandoned/loss").json()["attempts"]
    assert (first["attempt"], first["steps"]) == (1, [60, 70, 80, 90, 100])
    assert first["values"] == [2.0, 2.0, "nan", "nan", "nan"]
    assert (second["attempt"], second["values"]) == (2, [1.4, 1.3])
    [own] = api.get("/api/v1/runs/1/abandoned/acc?from_step=90").json()["attempts"]
    assert own["values"] == [0.9, 1.0]


def test_a_short_attempt_after_a_long_one_keeps_every_point(api, database):
    run = MadeUpRun(database)
    run.log({step: {"loss": 9.0} for step in range(1, 3001)})
    run.resume(0)
    run.log({step: {"loss": 1.0} for step in range(1, 21)})

    kept = api.get("/api/v1/runs/1/metrics/loss?kept_only=true&max_points=50").json()
    [lost] = api.get("/api/v1/runs/1/abandoned/loss?max_points=50").json()["attempts"]
    assert kept["values"] == [1.0] * 20
    assert (len(lost["steps"]) <= 50, lost["steps"][-1]) == (True, 3000)
