"""Endings that are routine, errors that are harmless, and which error is the cause."""

import pytest

from monitor.model.events import Cause, Chatter, Failure, Finish, Launch, Origin, Saved, Stopping
from tests.support.feeding import fed, rows

TRAINING = rows(range(10, 151, 10), size=1000)
CTRL_C = Failure(Cause.CANCELLED, line="KeyboardInterrupt")
SCANCEL = Failure(Cause.CANCELLED, final=True, line="*** JOB 7 ON n1 CANCELLED AT 10:00 ***")
SIGTERM = Failure(Cause.KILLED, final=True, echo=True, line="Received 15 death signal")
SIGKILL = Failure(Cause.KILLED, final=True, line="exitcode: -9")
EXIT_CODE = Failure(Cause.EXCEPTION, final=True, echo=True, line="Exited with exit code 1")
TIME_LIMIT = Failure(Cause.TIME_LIMIT, final=True, line="CANCELLED DUE TO TIME LIMIT")


def error(line="ValueError: bad batch", rank=None, **fields):
    return Failure(Cause.EXCEPTION, (line,), line=line, origin=Origin(rank=rank), **fields)


def outcome(run):
    return run["state"], run["cause"], run["attempt"], [alert["kind"] for alert in run["alerts"]]


@pytest.mark.parametrize(
    "ending",
    [
        [CTRL_C],
        [CTRL_C, error("RuntimeError: worker exited"), EXIT_CODE],
        [CTRL_C, Finish()],
        [SCANCEL, SIGTERM, SIGKILL],
        [SIGTERM, SCANCEL],
        [Stopping(Cause.CANCELLED), Finish()],
    ],
)
def test_a_cancel_is_no_crash_whatever_it_prints(ending):
    assert outcome(fed([TRAINING, *ending])) == ("cancelled", None, 1, [])


@pytest.mark.parametrize("first", [error(), SIGKILL, EXIT_CODE])
def test_a_cancel_does_not_hide_the_death_before_it(first):
    assert outcome(fed([TRAINING, first, SCANCEL])) == ("failed", first.cause, 1, ["crash"])


def test_a_job_that_catches_ctrl_c_may_train_on():
    run = fed([TRAINING, CTRL_C, rows(range(160, 1001, 10), size=1000)])
    assert outcome(run) == ("finished", None, 1, [])


def test_ctrl_c_after_the_finish_changes_nothing():
    assert outcome(fed([TRAINING, Finish(), CTRL_C])) == ("finished", None, 1, [])


def test_a_save_on_a_signal_is_no_finish_and_is_the_one_to_resume_from():
    saves = [Saved("out/ckpt_000150.pt"), Stopping(Cause.TIME_LIMIT), Saved("out/ckpt_000152.pt")]
    run = fed([TRAINING, *saves, Finish()])
    assert outcome(run) == ("unfinished", None, 1, [])
    assert run["last_good_checkpoint"] == "ckpt_000152.pt"


def test_a_signal_that_the_job_trains_on_after_does_not_forbid_its_finish():
    run = fed([rows(range(1, 50)), Stopping(), rows(range(50, 400)), Finish()])
    assert outcome(run) == ("finished", None, 1, [])


def test_a_time_limit_with_nothing_after_it_is_told_as_such():
    run = fed([TRAINING, TIME_LIMIT, SIGTERM])
    assert outcome(run) == ("failed", "time_limit", 1, ["crash"])
    assert "time limit" in run["alerts"][0]["summary"]


def test_a_time_limit_that_another_attempt_follows_is_a_restart():
    run = fed([TRAINING, TIME_LIMIT, Launch(100), rows(range(110, 301, 10), size=1000)])
    assert outcome(run) == ("unfinished", None, 2, [])
    [restart] = [event.data for event in run["events"] if event.kind == "restart"]
    assert (restart["cause"], restart["resumed_from"]) == ("time_limit", 100)


@pytest.mark.parametrize(
    "launch",
    [
        lambda n: [Launch(100, "ckpt-100", line="Loading ckpt-100"), error()],
        lambda n: [Launch(at=60.0 * n, line=f"10:0{n} Starting training"), error()],
        lambda n: [error(rank=0), error(rank=1), EXIT_CODE],
        lambda n: [error(at=600.0 * n, uncaught=True)],
    ],
    ids=["a resume", "a banner", "the same ranks", "timestamps"],
)
def test_each_launch_that_dies_before_its_first_step_is_an_attempt(launch):
    run = fed([TRAINING, SIGKILL, Launch(), *launch(1), *launch(2), *launch(3)])
    assert [attempt.failure.cause for attempt in run["attempts"]] == ["killed", *["exception"] * 3]


def test_the_ranks_of_one_death_are_one_attempt_and_are_kept_for_blame():
    run = fed([TRAINING, error(rank=0), EXIT_CODE, error(rank=8), EXIT_CODE])
    [attempt] = run["attempts"]
    assert [failure.origin.rank for failure in attempt.failures] == [0, None, 8]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(("lines", "state"), [(32, "failed"), (512, "unfinished")])
def test_long_output_below_a_traceback_at_start_up_shows_that_it_was_harmless(live, lines, state):
    assert fed([error(), Chatter(16), Chatter(lines)], live=live)["state"] == state


def test_output_without_steps_does_not_clear_an_error_in_training():
    assert outcome(fed([TRAINING, error(), Chatter(4096)])) == ("failed", "exception", 1, ["crash"])


@pytest.mark.parametrize(
    "errors",
    [
        [error("Killing subprocess 17654", echo=True), error("KeyError: 'x'"), EXIT_CODE],
        [error("OSError: no metrics port"), Chatter(32), error("KeyError: 'x'")],
        [error("OSError: upload failed"), error("KeyError: 'x'", uncaught=True)],
        [error("KeyError: 'x'", uncaught=True), Chatter(32), error("OSError: in clean-up")],
    ],
)
def test_the_error_that_ended_the_job_is_the_one_quoted(errors):
    assert "KeyError: 'x'" in fed([TRAINING, *errors])["alerts"][0]["summary"]
