"""Evaluation losses that overfit, and the healthy ones that wander."""

import random
from math import exp

import pytest

from tests.support.timeline import Timeline, noisy, ramp


def wandering(count, seed):
    """Factors about 10% off, each of which leans the way that the one before did."""
    rng, off = random.Random(seed), 0.0
    return [exp(off := 0.5 * off + rng.gauss(0, 0.09)) for _ in range(count)]


def test_a_loss_that_keeps_rising_warns_and_resolves_when_it_is_back():
    run = Timeline(every=100)
    run.evaluations([1.74, 1.67, 1.61, 1.66, 1.70])
    assert not run.alerts
    run.evaluations([1.76, 1.83])
    assert (run.alert.kind, run.alert.step) == ("eval_regression", 400)
    assert "from 1.61 at step 300 to 1.83 at step 700" in run.alert.summary
    run.evaluations([1.62])
    assert not run.alert.firing


@pytest.mark.parametrize(
    "values",
    [
        pytest.param([3.0, 1.1, 0.9, 1.0, 1.15, 1.3, 1.4], id="after a steep fall"),
        pytest.param(
            [0.62, 0.45, 0.41, 0.47, 0.43, 0.55, 0.52, 0.64, 0.6, 0.72, 0.69, 0.76], id="zigzag"
        ),
        pytest.param(ramp(2, 1, 2000) + [1.3] * 8, id="late in a long, smooth run"),
        pytest.param(ramp(1, -2, 10) + ramp(-2, -1, 6), id="negative"),
        pytest.param([*ramp(2, 1, 20), 90, *ramp(1, 2, 30)], id="after an outlier"),
        pytest.param([*ramp(2, 1, 20), *[1.7e308] * 20], id="as large as a float"),
    ],
)
def test_overfitting_is_told_while_the_run_goes_on(values):
    run = Timeline()
    run.evaluations(values)
    assert run.kinds == ["eval_regression"]


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(noisy(1, 400, 0.04), id="noisy"),
        pytest.param([1.2, 1.0, 0.9, 1.3, 0.88, 0.85], id="one bad evaluation"),
        pytest.param([1.2, 1.0, 1.01, 1.02, 1.02, 1.03], id="a slight rise"),
        pytest.param([*ramp(2, 1, 12), 1.2, 1.4, 1.0, 0.9], id="two bad ones of many"),
        pytest.param([0.5, 1.5] * 20, id="two data sets under one name"),
        pytest.param([2.0, 3.1, 4.4, 1.9, 1.2, 0.8], id="an early bump"),
        pytest.param([2.0, 3.3, 3.1, 3.2, 3.3, 1.4, 0.9], id="a lucky first evaluation"),
        pytest.param(ramp(2, 1, 30) + ramp(1.4, 0.9, 30), id="a restart of the schedule"),
    ],
)
def test_healthy_evaluations_are_silent(values):
    run = Timeline()
    run.evaluations(values)
    run.finish()
    assert not run.alerts


@pytest.mark.parametrize(("last", "told"), [(1, range(2)), (3, [20])], ids=["flat", "rising"])
def test_a_wandering_loss_is_told_only_if_it_has_a_trend(last, told):
    alerts = 0
    for seed in range(20):
        run, trend = Timeline(), ramp(3, 1, 20) + ramp(1, last, 80)
        run.evaluations(a * b for a, b in zip(trend, wandering(100, seed), strict=True))
        run.finish()
        alerts += bool(run.alerts)
    assert alerts in told


def test_a_rise_like_those_that_passed_must_last_longer():
    run = Timeline()
    run.evaluations([*ramp(2, 1, 30), *[1.0, 1.0, 1.0, 1.3, 1.3] * 4, 1.3, 1.3, 1.3])
    assert not run.alerts
    run.evaluations([1.3] * 40)
    assert run.kinds == ["eval_regression"]


@pytest.mark.parametrize(("last", "kinds"), [(1.45, ["eval_regression"]), (1.12, [])])
def test_two_steep_rises_are_enough_at_the_end_of_a_run(last, kinds):
    run = Timeline()
    run.evaluations([1.0, 1.1, last])
    run.finish()
    assert run.kinds == kinds


def test_a_short_attempt_takes_its_noise_from_the_one_before():
    run = Timeline()
    run.evaluations([1.0, 1.3] * 10)
    run.relaunch(run.step)
    run.evaluations([1.0, 1.1, 1.2, 1.3])
    assert not run.alerts
