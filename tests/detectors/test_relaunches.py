"""Restart loops, resumes that go wrong, and the time limit that leads to both."""

import pytest

from monitor.model.events import Cause
from tests.support.timeline import Timeline, noisy, ramp

LOOP, REGRESSION, LIMIT = "restart_loop", "resume_regression", "time_limit_ahead"


def trained(**options):
    """It has saved at step 500, with a loss of about 1, and has got to step 600."""
    run = Timeline(**options)
    for loss, rate in zip(ramp(4, 1, 30) + noisy(1, 30), ramp(1e-3, 2e-4, 60), strict=True):
        run.log(loss=loss, learning_rate=rate)
        if run.step == 500:
            run.save()
    return run


def test_a_chain_that_dies_at_one_step_goes_quiet_until_a_launch_gets_past_it():
    run = trained()
    for death in range(1, 7):
        run.fail(final=True)
        if death == 3:
            assert run.sent()[-3:] == [("firing", "crash"), ("resolved", "crash"), ("firing", LOOP)]
        run.relaunch(resumed_from=500)
        run.losses(noisy(1, 10))
    assert run.sent() == []
    loop = next(alert for alert in run.alerts if alert.kind == LOOP)
    assert "6 launches have died without getting past step 600" in loop.summary
    run.losses(noisy(1, 2))
    assert run.sent() == [("resolved", LOOP)]
    assert not any(alert.firing for alert in run.alerts)


def test_a_launch_from_an_earlier_point_ends_the_loop_with_its_first_save():
    run = trained()
    for start in (500, 500, 100):
        run.fail(final=True)
        run.relaunch(resumed_from=start)
        run.losses(noisy(1, 5))
    assert run.sent()[-1] == ("firing", LOOP)
    run.save()
    assert run.sent() == [("resolved", LOOP)]


def test_launches_that_die_while_loading_count():
    run = trained()
    for _ in range(2):
        run.relaunch(checkpoint="out/checkpoint-500")
        run.fail(line="EOFError: Ran out of input", final=True)
    (loop,) = (alert for alert in run.alerts if alert.kind == LOOP)
    assert "checkpoint-500 cannot be loaded" in loop.advice
    assert {alert.incident for alert in run.alerts} == {1}


@pytest.mark.parametrize(
    ("cause", "resumes", "is_loop"),
    [
        (Cause.TIME_LIMIT, [500, 500, 500], True),
        (Cause.PREEMPTED, [500, 520, 540], False),
        (Cause.CANCELLED, [500, 500, 500], False),
    ],
)
def test_routine_endings_are_a_loop_only_if_no_work_is_kept(cause, resumes, is_loop):
    run = trained()
    for step in resumes:
        run.fail(cause, final=True)
        run.relaunch(resumed_from=step)
        run.losses(noisy(1, 5))
    run.conclude()
    assert run.kinds == [LOOP] * is_loop


def test_a_resume_that_lost_its_weights_is_not_greeted_as_progress():
    run = trained()
    run.fail(final=True)
    run.relaunch(resumed_from=500)
    run.losses(ramp(4, 3, 10))
    run.save()
    crash, regression = run.alerts
    assert "progress" not in crash.resolution
    assert (regression.kind, regression.severity, regression.step) == (REGRESSION, "critical", 510)
    assert run.last_good == "checkpoint-500"
    run.losses(ramp(3, 1, 10))
    assert not run.alerts[1].firing


@pytest.mark.parametrize("rates", [[1e-5, 2e-5, 3e-5], [1e-3, 9.9e-4, 9.8e-4]])
def test_a_schedule_that_starts_again_is_a_regression(rates):
    run = trained()
    run.relaunch(resumed_from=500)
    run.series("learning_rate", rates, loss=1.0)
    assert "schedule has started again" in run.alert.summary


@pytest.mark.parametrize(
    ("cause", "loss", "kinds"),
    [(Cause.PREEMPTED, 4, [REGRESSION]), (Cause.PREEMPTED, 1, []), (Cause.CANCELLED, 4, [])],
    ids=["requeued", "only the counter starts again", "started again by hand"],
)
def test_a_requeued_job_must_not_start_from_scratch_beside_its_checkpoints(cause, loss, kinds):
    run = trained()
    run.fail(cause, final=True)
    run.relaunch()
    run.losses(noisy(loss, 5))
    assert run.kinds == kinds


@pytest.mark.parametrize(
    ("losses", "launch"),
    [
        ([3, 3, 3, 3], {"resumed_from": 500, "dataset": "code"}),
        ([3, 1.1, 1, 1], {"resumed_from": 500}),
        ([3.1, 3, 2.9, 2.8], {"resumed_from": 100}),
    ],
    ids=["other data", "one odd reading", "an earlier checkpoint"],
)
def test_a_resume_may_change_the_loss_for_good_reasons(losses, launch):
    run = trained()
    run.relaunch(**launch)
    run.losses(losses, learning_rate=1e-4)
    run.conclude()
    assert not run.alerts


@pytest.mark.parametrize(
    ("hours_left", "config", "warns"),
    [
        (6, {"save_steps": 500}, True),
        (8, {"save_steps": 500}, False),
        (6, {"save_steps": 500, "max_steps": 300}, False),
        (6, {"save_steps": 20}, False),
        (6, {}, False),
    ],
)
def test_the_time_limit_matters_if_it_comes_before_a_save_with_much_lost(hours_left, config, warns):
    run = Timeline(**config)
    run.ticks(50, 60)
    run.watch(0, time_left=hours_left * 3600)
    assert run.kinds == [LIMIT] * warns


def test_a_limit_in_the_log_counts_and_its_crash_joins_the_incident():
    run = Timeline(save_steps=500, time_limit=6 * 3600)
    run.ticks(50, 60)
    run.watch(0)
    assert "near step 360, before the next save at step 500" in run.alert.summary
    run.fail(Cause.TIME_LIMIT, final=True)
    run.conclude()
    assert [(alert.incident, alert.firing) for alert in run.alerts] == [(1, False), (1, True)]


def test_a_job_that_has_shown_that_it_saves_as_it_stops_needs_no_warning():
    run = Timeline(save_steps=500, time_limit=6 * 3600)
    run.ticks(20, 60)
    run.fail(Cause.TIME_LIMIT, final=True)
    run.relaunch(resumed_from=20)
    run.ticks(50, 60)
    run.watch(0)
    assert not run.alerts
