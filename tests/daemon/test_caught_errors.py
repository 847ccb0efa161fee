"""An error that the job got control back from is a crash only if nothing moves after it."""

import pytest

from tests.support.logs import TRACEBACK, loop_log

CAUGHT = TRACEBACK.replace("<module>", "__getitem__")


def say(stage, text, after):
    return stage.wait(after).write("train.log", text).job_lives()


def sparse_steps(stage, first, last):
    for step in range(first, last + 1):
        say(stage, loop_log(step, step), 60)


def loading_bar(done):
    return f"\rLoading shards: {10 * done}%|█| {done}/10 [00:{5 * done:02}<00:09,  5.00s/it]"


def test_the_wait_lasts_until_the_next_line_is_due(stage):
    sparse_steps(stage.up(), 1, 6)
    say(stage, CAUGHT, 1).wait(30)
    say(stage, loop_log(7, 7), 29)
    assert stage.wait(100).sent() == []


def test_a_caught_error_that_nothing_follows_is_a_crash(stage):
    sparse_steps(stage.up(), 1, 6)
    assert say(stage, CAUGHT, 1).wait(95).sent() == ["crash"]


def test_a_job_that_exits_after_catching_is_not_waited_for(stage):
    sparse_steps(stage.up(), 1, 6)
    assert say(stage, CAUGHT, 1).job_exits().wait(2).sent() == ["crash"]


@pytest.mark.parametrize("error", [TRACEBACK, CAUGHT + TRACEBACK], ids=["uncaught", "raised again"])
def test_an_error_that_reached_the_top_is_not_waited_for(stage, error):
    sparse_steps(stage.up(), 1, 6)
    assert say(stage, error, 1).wait(11).sent() == ["crash"]


@pytest.mark.parametrize("error", [CAUGHT, "sh: 1: lsof: not found\n"])
def test_a_live_job_may_load_in_silence_after_one(stage, error):
    say(stage.write("train.log", "").up(), error, 1).wait(120)
    for done in range(11):
        say(stage, loading_bar(done), 5)
    say(stage, "\n" + loop_log(1, 5), 60)
    assert stage.wait(20).sent() == []


def test_a_job_that_never_trains_after_one_has_crashed(stage):
    assert say(stage.write("train.log", "").up(), CAUGHT, 1).wait(601).sent() == ["crash"]


@pytest.mark.parametrize(
    ("heading", "frame", "sent"),
    [
        ("Process Process-1:", "_bootstrap", ["crash"]),
        ("Exception in thread Thread-5:", "_bootstrap_inner", []),
    ],
)
def test_a_process_that_runs_out_of_memory_is_a_crash_but_a_thread_is_not(
    stage, heading, frame, sent
):
    sparse_steps(stage.up(), 1, 6)
    error = TRACEBACK.replace("<module>", frame)
    error = error.replace("ValueError: bad batch", "torch.OutOfMemoryError: CUDA out of memory.")
    assert say(stage, f"{heading}\n{error}", 1).wait(11).sent() == sent


@pytest.mark.parametrize(("later", "sent"), [(8, []), (0, ["crash"])], ids=["new", "from a buffer"])
def test_after_the_last_step_an_evaluation_shows_that_the_job_went_on(stage, later, sent):
    say(stage.up(), "".join(f"step {n}/5 loss {3 - n / 9:.3f}\n" for n in range(1, 6)), 0)
    say(say(stage, CAUGHT, 1), "val_loss: 1.25\n", later)
    assert stage.job_exits(0).wait(20).sent() == sent


def test_one_long_pause_does_not_lengthen_the_wait(stage):
    stage.up()
    for step in range(1, 21):
        say(stage, loop_log(step, step), 140 if step == 19 else 2)
    assert say(stage, CAUGHT, 1).wait(11).sent() == ["crash"]
