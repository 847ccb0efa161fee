from math import cos, nan, pi

import pytest

from monitor.model.events import Cause
from monitor.model.signals import Skip
from tests.support.timeline import Timeline, noisy

COLLAPSE = "loss_scale_collapse"


def settled():
    run = Timeline()
    run.halve(2.0**16, 2)
    run.losses(noisy(2, 30))
    return run


def test_the_startup_search_and_the_saw_tooth_are_silent():
    run = Timeline()
    run.halve(2.0**32, 22)
    for _ in range(20):
        run.losses(noisy(2, 100))
        run.halve(2048.0, 1)
    assert not run.alerts


def test_a_search_that_reaches_one_is_critical():
    run = Timeline()
    run.halve(2.0**16, 15)
    assert not run.alerts
    run.halve(2.0, 1)
    assert (run.alert.kind, run.alert.severity, run.alert.step) == (COLLAPSE, "critical", 1)


def test_a_burst_soon_after_the_search_is_no_part_of_it():
    run = Timeline()
    run.halve(2.0**16, 3)
    run.losses(noisy(2, 10))
    run.halve(2.0**13, 4)
    assert (run.alert.kind, run.alert.step) == (COLLAPSE, 104)


def test_a_burst_is_critical_if_the_loss_suffers():
    run = settled()
    run.losses([8.0])
    run.halve(2.0**14, 4)
    assert [(a.kind, a.severity) for a in run.alerts] == [
        ("loss_spike", "warning"),
        (COLLAPSE, "critical"),
    ]


def test_a_burst_warns_once_and_grows_critical_at_the_floor():
    run = settled()
    run.halve(2.0**14, 3)
    assert not run.alerts
    run.halve(2.0**11, 5)
    assert run.sent() == [("firing", COLLAPSE)]
    assert (run.alert.severity, run.alert.step) == ("warning", 303)
    assert run.alert.summary == "The loss scale has fallen from 16384 to 64 since step 303."
    run.halve(2.0**6, 6)
    assert run.sent() == [("updated", COLLAPSE)]


def test_a_slide_shows_in_overflow_lines_that_have_only_times():
    run = Timeline()
    scale = 2.0**16
    for hour in (0, 0.01, 0.02, 9, 14, 15, 25, 26):
        assert not run.alerts
        run.send(Skip(scale, scale / 2, 1, None, 1, at=hour * 3600))
        scale /= 2
    assert (run.alert.kind, run.alert.step, run.alert.at) == (COLLAPSE, None, 26 * 3600)


def test_a_slide_that_stays_high_is_silent():
    run = settled()
    run.halve(2.0**20, 7, gap=300)
    assert not run.alerts


def test_it_resolves_when_the_scale_has_grown_back():
    run = Timeline()
    for scale in [4096.0] * 30 + [1024.0, 128.0, 256.0, 1024.0, 2048.0]:
        run.log(loss_scale=scale)
    assert run.sent() == [("firing", COLLAPSE), ("resolved", COLLAPSE)]


def test_it_resolves_when_the_scale_settles_lower():
    run = settled()
    run.halve(2.0**14, 4)
    run.losses(noisy(2, 201))
    assert not run.alert.firing


def test_a_log_that_opens_in_mid_run_gets_no_startup_allowance():
    run = Timeline(every=1, step=17000)
    run.losses([2.6, 2.6], loss_scale=2.0**20)
    run.halve(2.0**20, 4)
    assert run.kinds == [COLLAPSE]


def test_each_launch_searches_anew():
    run = settled()
    run.relaunch(resumed_from=5000)
    run.halve(2.0**32, 18)
    assert not run.alerts


def test_two_scalers_in_one_log_are_no_fall():
    run = settled()
    for _ in range(20):
        run.halve(2.0**14, 1, gap=100)
        run.halve(2.0**8, 1, gap=0)
    assert not run.alerts


def test_skips_on_end_are_a_collapse_though_no_scale_is_printed():
    run = settled()
    for _ in range(4):
        run.advance(10)
        run.send(Skip(None, None, 10, run.step, 1))
    assert (run.alert.kind, run.alert.severity, run.alert.step) == (COLLAPSE, "critical", 303)
    run.losses(noisy(2, 6))
    assert not run.alert.firing


def test_the_minimum_scale_error_is_a_collapse_and_a_crash_in_one_incident():
    run = settled()
    run.fail(Cause.LOSS_SCALE_MINIMUM, final=True)
    assert [(alert.kind, alert.incident) for alert in run.alerts] == [(COLLAPSE, 1), ("crash", 1)]


def rates(run, values, **metrics):
    for value, loss in zip(values, noisy(2, len(values)), strict=True):
        run.log(loss=loss, learning_rate=value, **metrics)


def test_a_learning_rate_that_freezes_in_mid_decay_is_a_collapse():
    run = Timeline()
    rates(run, [1e-4 - 1e-6 * n for n in range(20)] + [8.07e-5] * 5)
    assert (run.alert.kind, run.alert.severity, run.alert.step) == (COLLAPSE, "critical", 210)
    rates(run, [8.0e-5])
    assert not run.alert.firing


def test_a_learning_rate_that_never_leaves_zero_is_a_collapse():
    run = Timeline()
    rates(run, [0.0] * 6)
    assert run.kinds == [COLLAPSE]


@pytest.mark.parametrize(
    "values",
    [
        pytest.param([1e-5 * n for n in range(1, 11)] + [1e-4] * 30, id="constant after warm-up"),
        pytest.param([1e-5 * n for n in range(10, 0, -1)] + [1e-5] * 30, id="floor"),
        pytest.param([1e-5 * n for n in range(1, 11)] + [9.8e-5] * 30, id="by epoch after warm-up"),
        pytest.param([1e-3] * 20 + [5e-4] * 20, id="steps"),
        pytest.param([round(1e-4 * 0.99**n, 6) for n in range(200)], id="rounded"),
    ],
)
def test_schedules_that_stand_still_by_design_are_silent(values):
    run = Timeline()
    rates(run, values)
    assert not run.alerts


def test_a_freeze_during_warm_up_needs_dead_gradients():
    run = Timeline()
    rates(run, [1e-6 * n for n in range(1, 11)])
    rates(run, [1.1e-5] * 5, grad_norm=nan)
    assert run.kinds[0] == COLLAPSE


@pytest.mark.parametrize("behind", [0, 1])
def test_silent_skips_are_counted_from_the_schedules_lag(behind):
    run = Timeline(lr_schedule="cosine", learning_rate=5e-5, max_steps=1000)
    assert run.detectors.silent_skips() is None
    for step in range(10, 500, 10):
        reached = step - behind - (step > 100) - 2 * (step > 300)
        rates(run, [5e-5 * (1 + cos(pi * reached / 1000)) / 2])
    assert run.detectors.silent_skips() == 3
    assert COLLAPSE not in run.kinds


def test_no_skips_are_made_up_from_a_schedule_that_does_not_fit():
    run = Timeline(lr_schedule="linear", learning_rate=5e-5, max_steps=1000)
    rates(run, [5e-5 * (1 - step / 800) for step in range(10, 500, 10)])
    assert run.detectors.silent_skips() is None


def test_falls_that_each_line_sums_up_are_a_collapse_dated_from_the_line_before():
    run = Timeline(every=100)
    for scale, skips in [(65536.0, 17), *[(65536.0, 0)] * 5, (2048.0, 5), (64.0, 5)]:
        run.log(loss=2, loss_scale=scale)
        if skips:
            run.send(Skip(None, scale, skips, run.step, 1))
        run.save()
    assert (run.alert.kind, run.alert.step, run.last_good) == (COLLAPSE, 700, "checkpoint-600")


def test_ten_skips_on_end_at_scale_one_are_a_collapse():
    run = Timeline(every=1, step=5000)
    run.losses(noisy(2, 20), loss_scale=1.0)
    for _ in range(10):
        assert not run.alerts
        run.log(loss_scale=1.0)
        run.send(Skip(None, 1.0, 1, run.step, 1))
    assert (run.alert.kind, run.alert.step) == (COLLAPSE, 5021)


def test_a_routine_overflow_shortly_before_a_burst_is_not_its_onset():
    run = settled()
    run.halve(2.0**14, 1)
    run.every = 1
    run.losses([2] * 20)
    first = run.step + 1
    run.halve(2.0**13, 3)
    assert run.alert.step == first


def test_one_step_that_is_not_skipped_shows_that_an_excerpt_opens_with_no_search():
    run = Timeline(step=17_000)
    run.log(loss=2.0, loss_scale=2.0**20)
    run.halve(2.0**20, 5)
    assert run.kinds == [COLLAPSE]
