"""Runs that waste their GPUs with no NaN and no crash, and the healthy runs that resemble them."""

from math import inf, log, nan

import pytest

from monitor.model.signals import Fidelity
from tests.support.timeline import Timeline, noisy, ramp


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("loss", [8.75] * 30, "the loss has been 8.75"),
        ("loss", [0.0] * 30, "the loss has been 0"),
        ("loss", noisy(log(10), 80, 0.005), "a guess among 10 classes"),
        ("loss", noisy(log(50257), 80, 0.002), "a guess among all tokens"),
        ("grad_norm", [0.0] * 30, "the gradient norm has been 0"),
        ("reward_std", [0.0] * 30, "scored alike"),
        ("reward", [-200.0] * 120, "the reward has been -200"),
        ("eval_loss", [4.2173] * 3, "every evaluation"),
    ],
)
def test_a_stuck_metric_shows_that_nothing_is_learned_until_it_moves(name, values, words):
    run = Timeline()
    run.series(name, values)
    assert (run.alert.kind, run.alert.severity, run.alert.step) == ("not_learning", "warning", 10)
    assert words in run.alert.summary
    run.series(name, ramp(0.5, 0.4, 20) if values[0] else ramp(0.1, 0.09, 20))
    assert not run.alerts[0].firing


@pytest.mark.parametrize(
    ("name", "values", "beside"),
    [
        ("loss", noisy(0.15, 300, 0.4), {}),
        ("loss", ramp(9, 2.3, 30) + noisy(2.3, 300, 0.003), {}),
        ("loss", ramp(1, 0.002, 30) + [0.0001] * 300, {}),
        ("loss", [0.0] * 90, {"kl": 0.1}),
        ("grad_norm", [0.0, 0.0, 0.0, 1.3] * 300, {}),
    ],
    ids=["diffusion", "a late plateau", "memorised", "GRPO", "accumulation"],
)
def test_a_flat_metric_may_be_healthy(name, values, beside):
    run = Timeline()
    run.series(name, values, **beside)
    assert not run.alerts


@pytest.mark.parametrize(
    ("losses", "first_step", "kinds"),
    [
        ([2 + 7 / (1 + step / 9) for step in range(400)], 0, []),
        ([2.4] * 60, 90_000, []),
        ([6.9] * 60, 0, ["not_learning"]),
        (ramp(9, 6.5, 20) + [7.6] * 90, 0, ["not_learning"]),
    ],
    ids=["a slow fall", "resumed late", "never fell", "fell back"],
)
def test_one_decimal_may_hide_that_a_loss_still_falls(losses, first_step, kinds):
    run = Timeline(step=first_step)
    run.losses(round(loss, 1) for loss in losses)
    assert run.kinds == kinds


@pytest.mark.parametrize(
    ("losses", "first_epoch", "kinds"),
    [
        (noisy(3.2, 50, 0.0005), 1, ["not_learning"]),
        (noisy(3.2, 25, 0.0005), 1, []),
        (noisy(3.2, 50, 0.0005), 200, []),
        ([3.5, *noisy(3.2, 50, 0.0005)], 1, []),
        (ramp(900, 898, 50), 1, []),
    ],
    ids=["never fell", "too soon", "resumed late", "fell at once", "a large constant part"],
)
def test_a_loss_that_is_flat_from_the_first_epoch_is_stuck_at_any_level(losses, first_epoch, kinds):
    run = Timeline()
    for epoch, loss in enumerate(losses, first_epoch):
        run.log(loss=loss, epoch=epoch)
    assert run.kinds == kinds


def test_a_loss_at_chance_is_told_in_a_whole_sentence_in_a_log_with_no_steps():
    run = Timeline(step=None)
    for epoch, loss in enumerate(noisy(log(2), 30, 0.001)):
        run.also(loss=loss, epoch=epoch)
    assert run.alert.summary.endswith("as for a guess among 2 classes.")


def test_a_fall_among_the_first_rewards_is_told_from_the_level_that_they_held():
    run = Timeline()
    run.series("reward", [600] * 4 + [100] * 12)
    assert "from about 600 to 100 since step 40," in run.alert.summary


def test_a_falling_loss_disproves_a_gradient_norm_that_was_always_zero():
    falling, late, died = Timeline(), Timeline(), Timeline()
    falling.losses(ramp(9, 7, 60), grad_norm=0)
    assert not falling.alerts
    late.losses(noisy(9, 30), grad_norm=0)
    assert late.alert.firing
    late.losses(ramp(9, 5, 60), grad_norm=0)
    assert not late.alert.firing
    died.losses(ramp(9, 5, 60), grad_norm=1)
    died.losses(noisy(5, 30), grad_norm=0)
    assert died.alert.firing


def test_dpo_may_sit_at_chance_through_a_long_warm_up():
    run = Timeline()
    for rate, loss in zip(ramp(0, 5e-7, 100), noisy(log(2), 100, 0.001), strict=True):
        run.log(loss=loss, learning_rate=rate)
    assert not run.alerts


@pytest.mark.parametrize(
    ("line", "kinds"),
    [("lr:0.000", []), ("lr 0.00E+00", ["not_learning"]), ("lr=0.0,", ["not_learning"])],
)
def test_a_rate_that_is_printed_as_zero_may_only_be_rounded(line, kinds):
    run = Timeline()
    run.fidelity = Fidelity.PRINTED
    run.series("learning_rate", [0.0] * 30, line=line)
    assert run.kinds == kinds


def test_a_reward_that_loses_its_gain_is_told_and_the_peak_s_checkpoint_is_offered():
    run = Timeline()
    for rewards in (ramp(-200, 400, 60), ramp(400, -150, 10) + noisy(-150, 30)):
        run.series("reward", rewards)
        run.save()
    assert (run.alert.kind, run.alert.severity) == ("reward_collapse", "critical")
    assert 590 <= run.alert.step <= 650
    assert run.last_good == "checkpoint-600"
    run.series("reward", noisy(380, 30))
    assert not run.alert.firing


def test_a_dip_that_recovers_is_no_collapse():
    run = Timeline()
    run.series("reward", ramp(0.1, 0.8, 100) + ramp(0.1, 0.8, 15) + noisy(0.8, 30))
    run.conclude()
    assert not run.alerts


def test_a_chain_of_jobs_can_lose_what_an_earlier_job_gained():
    run = Timeline()
    run.series("reward", ramp(-900, -200, 60))
    run.relaunch(resumed_from=600)
    run.series("reward", noisy(-850, 30))
    assert run.kinds == ["reward_collapse"]


def test_a_gradient_norm_that_stays_far_up_warns_until_it_is_back():
    run = Timeline()
    run.series("grad_norm", noisy(0.3, 50, 0.3) + noisy(60, 12, 0.3))
    assert (run.alert.kind, run.alert.step) == ("gradient_explosion", 510)
    run.series("grad_norm", noisy(0.4, 10, 0.3))
    assert not run.alert.firing


@pytest.mark.parametrize(
    "norms",
    [ramp(900, 1, 20) + noisy(1, 50), [*noisy(1, 20), 5000, inf, 900] * 9, ramp(1, 20, 300)],
    ids=["a large opening", "spikes and overflows", "slow growth"],
)
def test_large_norms_may_be_healthy(norms):
    run = Timeline()
    run.series("grad_norm", norms)
    run.conclude()
    assert not run.alerts


def test_what_merely_follows_from_a_firing_alert_is_shown_but_not_sent():
    run = Timeline()
    for loss, norm in zip(
        noisy(2, 50) + [nan] * 90, noisy(1, 50) + [900] * 20 + [0] * 70, strict=True
    ):
        run.log(loss=loss, grad_norm=norm)
    assert run.kinds == ["nan", "gradient_explosion", "not_learning"]
    assert {alert.incident for alert in run.alerts} == {1}
    assert run.sent() == [("firing", "nan")]


def test_a_leak_says_whose_memory_it_is_and_when_that_runs_out():
    run = Timeline()
    for used in ramp(40, 60, 101):
        run.log(memory=used, memory_percent=used / 0.8, cpu_memory_used_gb=used * 5)
    gpu, host = run.alerts
    assert gpu.summary.startswith("GPU memory keeps growing")
    assert gpu.summary.endswith("it runs out near step 2010.")
    assert host.summary.startswith("Host memory")
    assert "runs out" not in host.summary
    run.series("memory", [60] * 60)
    assert [alert.firing for alert in run.alerts] == [False, True]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("max mem", [30 + 3 * log(n) for n in range(1, 400)]),
        ("memory", [30] * 50 + [45] * 50 + [60] * 50),
        ("replay_memory_size", ramp(1, 1000, 100)),
        ("params", ramp(1, 1000, 100)),
    ],
)
def test_memory_that_levels_off_or_jumps_is_no_leak(name, values):
    run = Timeline()
    run.series(name, values)
    assert not run.alerts
