from math import nan

import pytest

from monitor.model.run import CheckpointStatus as Status
from tests.support.timeline import Timeline, noisy


def saving(saves, **options):
    run = Timeline(**options)
    for index in range(saves):
        run.losses(noisy(2, 10, seed=index))
        run.save(size_bytes=10**9)
    return run


def test_saves_that_stop_are_overdue_until_the_next():
    for config in ({"save_steps": 100}, {}):
        run = saving(3, **config)
        run.advance(200)
        run.watch(0)
        assert not run.alerts
        run.advance(100)
        run.watch(0)
        assert (run.alert.kind, run.alert.step) == ("checkpoint_overdue", 400)
        run.save()
        run.watch(0)
        assert not run.alert.firing


def test_checkpoints_that_are_numbered_by_epoch_are_not_overdue():
    run = Timeline()
    for epoch in range(1, 6):
        run.advance(700)
        run.save(f"checkpoint-{epoch}", step=epoch)
        run.watch(0)
    assert not run.alerts


def test_save_steps_alone_makes_nothing_overdue():
    run = Timeline(save_steps=100)
    run.advance(5000)
    run.watch(0)
    run.conclude()
    assert not run.alerts


def test_checkpoints_that_are_read_after_the_log_are_in_time():
    run = saving(2, save_steps=100)
    run.losses(noisy(2, 100))
    run.save()
    run.conclude()
    assert not run.alerts


def test_saving_only_the_best_is_no_habit():
    run = saving(4)
    run.evaluations([1.0, *[1.01] * 50])
    run.conclude()
    assert not run.alerts


@pytest.mark.parametrize("name", ["best-{step}.pt", "weights.{epoch}.h5", "step={step}.ckpt"])
def test_saves_that_may_follow_a_metric_we_cannot_see_are_no_habit(name):
    run = Timeline()
    for epoch in range(4):
        run.advance(100)
        run.save(name.format(step=run.step, epoch=epoch))
    run.advance(1000)
    run.conclude()
    assert not run.alerts


def test_a_corrupt_checkpoint_warns_until_a_newer_one_is_whole():
    run = saving(1)
    run.advance(100)
    run.save(status=Status.WRITING)
    assert not run.alerts
    run.change("checkpoint-200", status=Status.CORRUPT, problem="optimizer.pt is cut short")
    assert run.alert.summary == "checkpoint-200 is corrupt: optimizer.pt is cut short."
    assert run.alert.advice.endswith("The last good checkpoint is checkpoint-100.")
    run.advance(100)
    run.save()
    assert not run.alert.firing


def test_a_disk_too_full_for_the_next_checkpoint_warns_without_flapping():
    run = saving(1)
    for free in (5e9, 0.9e9, 1.15e9, 0.9e9):
        run.watch(0, free_bytes=int(free))
    assert run.sent() == [("firing", "disk_low")]
    assert run.alert.summary == "Only 900 MB is free, and a checkpoint takes 1 GB."
    run.watch(0, free_bytes=3 * 10**9)
    assert not run.alert.firing


def test_space_taken_by_a_save_under_way_is_no_shortage():
    run = saving(1)
    run.save("checkpoint-next", Status.WRITING)
    run.watch(0, free_bytes=10**8)
    assert not run.alerts


def test_advice_follows_the_checkpoints_as_they_come_and_go():
    run = saving(2)
    run.losses([nan] * 10)
    run.save()
    assert run.last_good == "checkpoint-200"
    assert "The last good checkpoint is checkpoint-200. Copy it now" in run.alert.advice
    assert run.alert.advice.endswith("may delete it from step 400.")
    run.change("checkpoint-100", status=Status.DELETED)
    run.change("checkpoint-200", status=Status.DELETED, kept_at="kept/checkpoint-200")
    assert run.alert.advice.endswith("checkpoint-200, kept at kept/checkpoint-200.")
    run.change("checkpoint-200", kept_at=None)
    assert run.last_good is None
    assert run.alert.advice.endswith("No good checkpoint from before the trouble is left.")
    assert run.sent() == [("firing", "nan")]


def test_a_checkpoint_with_no_step_is_good_until_it_is_overwritten():
    run = Timeline()
    run.losses(noisy(2, 10))
    run.save("last.ckpt", step=None, modified=1.0)
    run.losses([nan])
    assert run.last_good == "last.ckpt"
    run.change("last.ckpt", modified=2.0)
    assert run.last_good is None


def test_poisoned_checkpoints_stay_so_after_a_resume():
    run = saving(1)
    run.losses([nan] * 20)
    run.save()
    run.relaunch(resumed_from=100)
    run.losses(noisy(2, 5))
    assert not run.alert.firing
    assert run.last_good == "checkpoint-100"
    run.save()
    assert run.last_good == "checkpoint-150"


@pytest.mark.parametrize(("end", "good"), [(Timeline.finish, 50), (Timeline.fail, 300)])
def test_after_a_launch_from_scratch_the_saves_of_unfinished_work_still_count(end, good):
    run = saving(3)
    end(run)
    run.relaunch()
    run.losses(noisy(2, 5))
    run.save()
    assert run.last_good == f"checkpoint-{good}"


@pytest.mark.parametrize(
    ("line", "deaths", "good"),
    [
        ("RuntimeError: PytorchStreamReader failed reading zip archive", 1, 100),
        ("KeyError: 'text'", 1, 200),
        ("KeyError: 'text'", 2, 100),
    ],
)
def test_one_that_failed_to_load_is_not_offered_until_a_launch_trains_from_it(line, deaths, good):
    run = saving(2)
    for _ in range(deaths):
        run.relaunch(checkpoint="out/checkpoint-200")
        run.fail(line=line, final=True)
    assert run.last_good == f"checkpoint-{good}"
    assert run.alerts[0].advice.endswith(f"The last good checkpoint is checkpoint-{good}.")
    run.relaunch(resumed_from=200)
    run.log(loss=2)
    assert run.last_good == "checkpoint-200"


def test_nan_weights_alert_though_the_log_shows_none_and_spoil_what_follows():
    run = saving(1)
    for nan_in in ("model.safetensors: lm_head.weight", None):
        run.losses(noisy(2, 10))
        run.save(nan_in=nan_in)
    assert (run.sent(), run.alert.step) == ([("firing", "nan")], 200)
    assert run.last_good == "checkpoint-100"
    assert run.detectors.spoiled_checkpoints(run.run) == {"checkpoint-200", "checkpoint-300"}


def test_nan_weights_are_no_news_after_a_nan_loss():
    run = saving(1)
    run.losses([nan])
    run.save(nan_in="model.safetensors: lm_head.weight")
    assert run.sent() == [("firing", "nan")]
    assert [alert.incident for alert in run.alerts] == [1, 1]
