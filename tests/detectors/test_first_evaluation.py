"""An evaluation that the log does not announce is no stall, and a hang elsewhere still is."""

import pytest

from tests.support.timeline import Timeline

QUICK, PATIENT = 150, 600


def trained_to(step, *, every=10, epoch_steps=None, seconds=5.0, **options):
    run = Timeline(every=every, **options)
    while run.step < step:
        run.ticks(1, seconds, steps=every, live=True)
        epoch = {"epoch": round(run.step / epoch_steps, 2)} if epoch_steps else {}
        run.also(loss=9 - run.step / 2000, **epoch)
    return run


@pytest.mark.parametrize(
    ("step", "every", "limit"),
    [
        (500, 10, PATIENT),
        (990, 10, PATIENT),
        (150, 1, PATIENT),
        (1024, 16, PATIENT),
        (730, 10, QUICK),
        (137, 1, QUICK),
        (1300, 100, QUICK),
    ],
)
def test_a_pause_may_begin_on_a_rounder_step_than_the_usual_ones(step, every, limit):
    assert trained_to(step, every=every).patience() == limit


@pytest.mark.parametrize(("step", "limit"), [(730, PATIENT), (420, QUICK)])
def test_a_pause_may_begin_at_the_end_of_an_epoch(step, limit):
    assert trained_to(step, epoch_steps=734).patience() == limit
    counted = trained_to(step)
    counted.run.attempt.epoch_steps = 734
    assert counted.patience() == limit


@pytest.mark.parametrize(("step", "limit"), [(730, PATIENT), (1830, PATIENT), (1370, QUICK)])
def test_a_pause_may_begin_after_an_even_share_of_the_run(step, limit):
    assert trained_to(step, max_steps=7340).patience() == limit


def test_most_steps_of_a_short_plan_are_still_judged_quickly():
    run, limits = trained_to(10, every=1, max_steps=1000), []
    while run.step < 400:
        run.ticks(1, 1.0, live=True)
        limits.append(run.patience())
    assert limits.count(QUICK) > 0.9 * len(limits)


def test_a_pause_may_begin_a_quarter_of_the_way_through_an_epoch():
    run = trained_to(730)
    run.run.attempt.epoch_steps = 2936
    assert run.patience() == PATIENT


@pytest.mark.parametrize(("seconds", "limit"), [(20.0, 1000), (25.0, 1250), (60.0, 1800)])
def test_a_likely_pause_gets_half_the_time_that_was_trained_before_it(seconds, limit):
    assert trained_to(1000, seconds=seconds).patience() == limit


def test_a_round_step_is_like_any_other_once_an_evaluation_and_a_save_are_known():
    run = trained_to(370)
    run.also(eval_loss=2.0)
    run.ticks(13, 5.0, steps=10, live=True)
    assert run.patience() == PATIENT
    run.save("checkpoint-370", step=370)
    assert run.patience() == QUICK


def test_a_save_that_is_known_to_be_quick_does_not_hurry_the_first_evaluation():
    run = trained_to(1000, save_steps=100)
    assert run.patience() >= PATIENT


def test_once_an_evaluation_is_known_only_its_own_steps_are_spared():
    run = trained_to(370)
    run.also(eval_loss=2.0)
    limits = {}
    while run.step < 800:
        run.ticks(1, 5.0, steps=10, live=True)
        limits[run.step] = run.patience()
    assert (limits[600], limits[740]) == (QUICK, 1800)


@pytest.mark.parametrize("sign", ["io_age", "files_age"])
def test_a_job_that_reads_or_writes_is_given_up_to_an_hour(sign):
    run = trained_to(730)
    run.watch(1000, **{sign: 20})
    assert not run.alerts
    assert run.patience(1000, **{sign: 200}) == run.patience(3600, **{sign: 20}) == 0


def test_a_fixed_limit_spares_nothing():
    assert trained_to(500, tuning={"stall": {"after": 20}}).patience(io_age=0) == 20


@pytest.mark.parametrize(
    ("step", "gap", "kinds"), [(500, 1500, []), (730, 1500, ["stall"]), (500, 3000, ["stall"])]
)
def test_the_same_holds_for_a_gap_in_a_log_s_past(step, gap, kinds):
    run = trained_to(step)
    run.ticks(1, gap, steps=10)
    run.conclude()
    assert run.kinds == kinds
