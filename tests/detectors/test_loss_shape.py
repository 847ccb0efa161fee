import random
from itertools import accumulate
from math import cos, pi

import pytest

from tests.support.timeline import Timeline, noisy, ramp


def trained(**options):
    run = Timeline(**options)
    run.losses(ramp(6, 2, 20) + noisy(2, 80))
    return run


def test_a_spike_warns_at_once_and_resolves_when_the_loss_is_back():
    run = trained()
    run.losses([7.8])
    assert (run.alert.kind, run.alert.severity, run.alert.step) == ("loss_spike", "warning", 1010)
    run.losses([5.9, 3.7, 2.4, *noisy(2, 50)])
    run.conclude()
    assert run.sent() == [("firing", "loss_spike"), ("resolved", "loss_spike")]


def test_a_spike_shows_in_an_excerpt_of_a_few_steady_lines():
    run = Timeline(step=29000)
    run.losses([2.78, 2.77, 2.77, 7.34])
    assert run.kinds == ["loss_spike"]


def test_a_spike_that_heals_slowly_is_no_divergence():
    run = trained()
    run.losses([2 + 6 * 0.93**n for n in range(100)])
    assert run.kinds == ["loss_spike"]


def test_a_jump_that_stays_becomes_a_divergence_in_the_same_incident():
    run = trained()
    run.losses(noisy(7, 40))
    spike, divergence = run.alerts
    assert (divergence.kind, divergence.severity) == ("divergence", "critical")
    assert (divergence.incident, divergence.step) == (spike.number, 1010)
    assert "began with the loss spike at step 1010 has grown worse" in divergence.summary


def test_a_slow_climb_is_a_divergence_dated_from_its_start():
    run = trained()
    run.losses(ramp(2, 5, 600))
    assert run.alert.kind == "divergence"
    assert 1000 < run.alert.step < 1600


def test_a_long_run_with_sparse_lines_is_not_kept_waiting():
    run = Timeline(every=100)
    run.losses(noisy(2, 2000) + ramp(2, 6, 40) + noisy(6, 30))
    assert "divergence" in run.kinds


def test_a_divergence_resolves_if_the_loss_does_come_back():
    run = trained()
    run.losses(noisy(7, 40) + noisy(2, 40))
    assert [alert.firing for alert in run.alerts] == [False, False]


@pytest.mark.parametrize(
    "values", [[2.3, 1.9, 1.6, 1.5, 1.4, 3.9, 6.0, 6.5], [2.3, 9.0, 80.0, 700.0, 5e4, 3e6]]
)
def test_a_short_log_that_ends_far_up_has_diverged(values):
    run = Timeline()
    run.losses(values)
    run.conclude()
    assert "divergence" in run.kinds


WILD = [21, 33, 14, 26, 12, 24, 30, 16] * 15


def test_a_leap_from_the_first_reading_is_a_divergence_until_the_loss_is_back():
    run = Timeline()
    run.losses([2.3, *WILD[:15]])
    assert (run.alert.kind, run.alert.step) == ("divergence", 20)
    assert "from 2.3 to " in run.alert.summary
    run.losses([14, 14, *noisy(40, 6)])
    assert run.alert.evidence[0] == "loss about 2.3 until step 10"
    run.losses(noisy(2, 40))
    assert run.sent() == [("firing", "divergence"), ("resolved", "divergence")]


@pytest.mark.parametrize(
    ("values", "beside"),
    [
        pytest.param([1.1, *noisy(11, 200)], {}, id="one batch averaged as ten"),
        pytest.param([2.3, *WILD[:40], *noisy(2, 200)], {}, id="a blow-up that soon heals"),
        pytest.param([2.3, *WILD], {"kl": 0.1}, id="a value loss"),
    ],
)
def test_a_low_first_reading_may_mean_nothing(values, beside):
    run = Timeline(every=1)
    run.losses(values, **beside)
    assert not run.alerts


def heavy_tailed(count):
    rng = random.Random(1)
    return [rng.lognormvariate(0, 0.8) for _ in range(count)]


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(heavy_tailed(3000), id="heavy tails"),
        pytest.param(ramp(5, 0.01, 30) + [0.003 * x**2 for x in heavy_tailed(900)], id="near 0"),
        pytest.param(noisy(2, 99) + noisy(1, 99) + noisy(0.3, 99), id="epoch drops"),
        pytest.param(noisy(2, 99) + noisy(2.5, 99), id="harder data"),
        pytest.param([1.0, 1.7, *noisy(2, 30)], id="a lucky first batch"),
        pytest.param(ramp(1e-8, 4e-3, 99), id="tiny and growing"),
        pytest.param([x - 1 for x in heavy_tailed(500)], id="signed"),
        pytest.param(noisy(5e5, 200, 0.1), id="huge"),
    ],
)
def test_healthy_curves_are_silent(values):
    run = Timeline()
    run.losses(values)
    run.conclude()
    assert not run.alerts


@pytest.mark.parametrize(
    "beside",
    [
        "reward",
        "objective/kl",
        "d_loss",
        "Loss_D",
        "loss_dis",
        "D_real",
        "D_A",
        "train/loss/policy",
    ],
)
def test_a_loss_with_a_moving_target_may_rise_but_not_explode(beside):
    run = Timeline()
    run.losses(noisy(0.7, 30) + noisy(4, 30), **{beside: 0.5})
    assert not run.alerts
    run.losses(noisy(900, 30), **{beside: 0.5})
    assert run.kinds == ["loss_spike", "divergence"]


def test_a_part_of_the_loss_named_g_does_not_make_training_adversarial():
    run = Timeline()
    run.losses(ramp(90, 2, 20) + noisy(2, 80) + noisy(60, 40), g_loss=0.5)
    assert "divergence" in run.kinds


def test_a_spike_is_not_over_merely_because_the_loss_once_began_as_high():
    run = Timeline()
    run.losses([9000, *noisy(5, 300), 1e9, *noisy(8000, 3)], d_loss=0.5)
    assert run.alerts[0].firing
    run.losses([6], d_loss=0.5)
    assert not run.alerts[0].firing


def test_a_learning_rate_restart_may_lift_the_loss():
    run = Timeline()
    for index, wobble in enumerate(noisy(1, 900)):
        rate = (1 + cos(pi * (index % 300) / 300)) / 2
        run.log(loss=(0.3 + rate) * wobble, learning_rate=0.1 * rate)
    assert not run.alerts


def test_a_new_attempt_may_train_on_other_data():
    run = trained()
    run.relaunch()
    run.losses(noisy(9, 100))
    assert not run.alerts


def test_a_running_sum_is_no_divergence_but_a_climb_from_the_first_step_is():
    summed, climbing = Timeline(), Timeline()
    summed.losses(list(accumulate(noisy(2, 200))) * 2)
    climbing.losses([2 + step for step in range(60)])
    assert not summed.alerts
    assert "divergence" in climbing.kinds


def test_a_learning_rate_restart_excuses_only_so_much():
    run = Timeline()
    for index, wobble in enumerate(noisy(1, 300)):
        rate = (1 + cos(pi * (index % 100) / 100)) / 2
        run.log(loss=(7 if index >= 200 else 2) * wobble, learning_rate=0.1 * rate)
    assert (run.alert.kind, run.alert.step) == ("divergence", 2010)


def test_a_climb_in_the_last_few_readings_is_told_when_the_run_finishes():
    run = trained()
    run.losses([3.8, 4.6, 5.5])
    assert "divergence" not in run.kinds
    run.finish()
    assert (run.alerts[-1].kind, run.alerts[-1].step) == ("divergence", 1010)


@pytest.mark.parametrize(
    ("losses", "good"), [(ramp(2.5, 9, 40), "checkpoint-950"), ([7] * 40, "checkpoint-1000")]
)
def test_a_growing_climb_began_before_it_showed_and_a_leap_did_not(losses, good):
    run = trained()
    run.save("checkpoint-950", step=950)
    run.save()
    run.losses(losses)
    assert run.last_good == good


def test_batches_grouped_by_length_make_no_spikes():
    run = Timeline(every=1)
    for step, wobble in enumerate(noisy(1, 300, spread=0.04), start=1):
        run.log(loss=(1.6 - step % 50 / 50) * wobble)
    assert not run.alerts


def test_a_hard_batch_in_the_first_steps_is_no_spike():
    run = Timeline(every=1)
    run.losses([0.011, 0.012, 0.01, 0.8, 0.02])
    assert not run.alerts


@pytest.mark.parametrize(("spread", "kinds"), [(0.004, ["loss_spike"]), (0.04, [])])
def test_one_high_reading_is_a_spike_only_in_a_smooth_run(spread, kinds):
    run = Timeline()
    run.losses([*noisy(2.6, 100, spread), 4.4, 2.7])
    assert run.kinds == kinds


def test_a_run_may_finish_at_the_top_of_its_usual_saw_tooth():
    run = Timeline(every=1)
    for step, wobble in enumerate(noisy(1, 600, spread=0.04)):
        run.log(loss=(0.5 + (step % 50 / 50) ** 2) * wobble)
    run.finish()
    assert "divergence" not in run.kinds


@pytest.mark.parametrize("seed", range(5))
def test_wild_swings_after_a_leap_are_not_taken_for_noise(seed):
    run = Timeline()
    run.losses(noisy(1, 30) + noisy(8, 30, spread=0.5, seed=seed))
    assert "divergence" in run.kinds


@pytest.mark.parametrize(
    ("last", "finished", "expected"),
    [
        ([7.3, 9.5], False, True),
        ([4.3, 4.5], True, True),
        ([4.3, 4.5], False, False),
        ([9.5, 6.0], False, False),
        ([1.7, 400], False, True),
        ([1.7, 9.5], False, False),
    ],
)
def test_the_last_readings_are_a_divergence_if_they_are_stark(last, finished, expected):
    run = Timeline(every=20)
    run.losses([2.73, 1.97, 1.68, 1.7, *last])
    if finished:
        run.finish()
    run.conclude()
    assert ("divergence" in run.kinds) is expected


@pytest.mark.parametrize(
    ("before", "beside"),
    [([2.3, 2.1, 2.0], {}), ([0.0, 0.01, -0.02, 0.0, 0.03], {"reward": 0.4})],
    ids=["early", "reinforcement"],
)
def test_one_huge_reading_is_a_spike_even_where_no_usual_level_is_known(before, beside):
    run = Timeline(every=1)
    run.losses([*before, 140, *before], **beside)
    assert (run.alert.kind, run.alert.step) == ("loss_spike", len(before) + 1)
    assert not run.alert.firing


def test_a_spike_shows_in_a_log_of_one_line_an_epoch():
    run = Timeline(every=1)
    for epoch, loss in enumerate([2.1, 1.6, 1.3, 1.2, 7.4, 1.1], 1):
        run.log(loss=loss, epoch=epoch)
    assert (run.alert.kind, run.alert.step) == ("loss_spike", 5)


def test_the_hard_batches_of_a_wild_loss_are_no_spikes_just_after_a_resume():
    told = 0
    for seed in range(40):
        run = Timeline(every=1, step=5000)
        run.losses(noisy(4, 40, spread=0.8, seed=seed))
        told += bool(run.alerts)
    assert told <= 1


def test_a_resumed_attempt_remembers_the_hard_batches_of_the_one_before():
    run = Timeline()
    run.losses([1.0, 1.01, 2.5] * 30)
    run.relaunch(run.step)
    run.losses([*noisy(1.6, 3), *noisy(1, 25), 2.5, 2.5])
    assert not run.alerts


def test_noise_that_grows_with_a_diverging_loss_does_not_hide_it():
    run = Timeline()
    wobbles = noisy(1, 1200, spread=0.9)
    run.losses(wobble * 1.015 ** max(index - 600, 0) for index, wobble in enumerate(wobbles))
    assert "divergence" in run.kinds


@pytest.mark.parametrize(
    ("opening", "kinds"),
    [([0.7, 0.5], []), ([0.4, 0.65], []), ([0.7] * 9, ["loss_spike"]), ([9.0], ["loss_spike"])],
)
def test_a_running_mean_is_unsteady_as_an_epoch_opens(opening, kinds):
    run = Timeline(every=1)
    run.losses(noisy(0.4, 100, spread=0.001), epoch=1)
    run.losses([*opening, 0.4, 0.4], epoch=2)
    assert run.kinds == kinds


@pytest.mark.parametrize(("place", "kinds"), [(0, []), (4, ["loss_spike"])])
def test_only_the_opening_of_a_short_epoch_is_excused(place, kinds):
    run = Timeline(every=100)
    run.losses(noisy(0.4, 8), epoch=1)
    run.losses([*noisy(0.4, place), 1.3, 0.9, 0.4], epoch=2)
    assert run.kinds == kinds


def test_the_wild_steps_of_a_warm_up_are_no_spikes():
    run = Timeline(every=1)
    for step, loss in enumerate([*noisy(700, 60, spread=0.01), 1200, 1190, 700], 1):
        run.log(loss=loss, learning_rate=1e-6 * step)
    assert not run.alerts
