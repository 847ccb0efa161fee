"""Jobs that follow one another in one place, watched live, each with a second log of its own."""

import pytest

from tests.support.logs import TIME_LIMIT, TRACEBACK, loss_at, saving_to

FIRST, SECOND, THIRD = (f"slurm-{number}.out" for number in (4812101, 4812188, 4812250))
OWN = "out/train.log"


@pytest.fixture
def stage(stage):
    return stage.up()


def job(stage, capture, own, steps, *, seed=0, opening="", end=""):
    """The capture comes first, as a scheduler's or a shell's does."""
    stage.wait(900).write(capture, "Loading data\n", mode="wb").wait(20)
    stage.write(capture, opening).write(own, opening or "Starting\n", mode="wb").wait(20)
    for step in steps:
        line = f"step {step}/300 | loss {loss_at(step, seed):.4f}\n"
        stage.write(own, line).write(capture, line).wait(20)
    stage.write(capture, end).wait(20).wait(20)


def outcomes(stage):
    runs = stage.wait(2000).save().runs()
    return sorted((run["state"], run["attempt"], run["step"]) for run in runs)


WHOLE, HALF = range(10, 301, 10), range(10, 151, 10)


@pytest.mark.parametrize("opening", [saving_to("out"), ""], ids=["names its folder", "does not"])
def test_each_job_takes_along_the_log_that_it_overwrites(stage, opening):
    job(stage, FIRST, OWN, WHOLE, opening=opening)
    job(stage, SECOND, OWN, HALF, seed=1, opening=opening, end=TRACEBACK)
    job(stage, THIRD, OWN, WHOLE, seed=2, opening=opening)
    assert outcomes(stage) == [("failed", 1, 150), ("finished", 1, 300), ("finished", 1, 300)]
    assert stage.sent() == ["crash"]


def test_a_chain_that_overwrites_its_own_log_stays_one_run(stage):
    job(stage, FIRST, OWN, HALF, opening=saving_to("out"), end=TIME_LIMIT)
    resumes = saving_to("out") + "Resuming from checkpoint out/step_100.pt\n"
    job(stage, SECOND, OWN, range(110, 301, 10), opening=resumes)
    assert outcomes(stage) == [("finished", 2, 300)]


def test_a_requeued_job_keeps_its_own_log_though_another_ran_meanwhile(stage):
    job(stage, FIRST, OWN, HALF, opening=saving_to("out"), end=TIME_LIMIT)
    stage.wait(900).write(SECOND, TRACEBACK).wait(20)
    job(stage, FIRST, OWN, WHOLE, opening=saving_to("out"))
    assert outcomes(stage) == [("failed", 1, None), ("finished", 2, 300)]


def test_a_dead_job_does_not_take_the_next_jobs_wandb_copy(stage):
    copy = "wandb/run-20260301_{}/files/output.log".format
    job(stage, "logs/bert.log", copy("101500-a1b2c3d4"), HALF, end=TRACEBACK)
    job(stage, "logs/gpt.log", copy("103000-k1x9zz7q"), WHOLE, seed=1)
    assert outcomes(stage) == [("failed", 1, 150), ("finished", 1, 300)]


@pytest.mark.parametrize("tee", ["logs/exp_a.log", "nohup_0.out"])
def test_a_tee_by_any_name_joins_the_log_below_it_that_has_its_losses(stage, tee):
    job(stage, tee, "outputs/2026-03-01/10-15-00/train.log", HALF, end=TRACEBACK)
    assert (outcomes(stage), stage.sent()) == ([("failed", 1, 150)], ["crash"])


def test_a_job_with_the_same_seed_in_a_named_folder_is_no_copy(stage):
    job(stage, "logs/baseline.log", "ablations/late_decay/train.log", WHOLE)
    assert outcomes(stage) == [("finished", 1, 300)] * 2
