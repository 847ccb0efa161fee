import pytest

from monitor.model.events import Cause, Origin
from monitor.model.signals import Survived
from tests.support.timeline import Timeline, noisy

SCHEDULED = (Cause.TIME_LIMIT, Cause.PREEMPTED)


@pytest.fixture
def run():
    run = Timeline()
    run.losses(noisy(2, 10))
    return run


def test_an_error_is_told_within_fifteen_seconds(run):
    run.fail(
        line="[rank1]: ValueError: bad batch",
        origin=Origin(rank=1),
        lines=("  File train.py", "ValueError: bad batch"),
    )
    wait = run.patience(failure_age=0)
    assert wait < 15
    run.watch(0, failure_age=wait - 1)
    assert not run.alerts
    run.watch(0, failure_age=wait)
    assert run.alert.summary == "The job crashed after step 100: ValueError: bad batch."
    assert run.alert.evidence == ("File train.py", "ValueError: bad batch")


def test_slow_steps_get_a_few_of_their_own_lengths(run):
    run.run.seconds_per_step = 60
    run.fail()
    assert run.patience(failure_age=0) == 180


def test_there_is_no_wait_when_the_job_is_gone(run):
    run.fail()
    run.watch(0, failure_age=0, job_alive=False)
    assert run.kinds == ["crash"]


@pytest.mark.parametrize("cause", sorted(set(Cause) - {Cause.CANCELLED, *SCHEDULED}))
def test_a_final_error_of_any_cause_is_told_at_once_with_advice(run, cause):
    run.save()
    run.fail(cause, final=True)
    crash = run.alerts[-1]
    assert (crash.kind, crash.severity, crash.step) == ("crash", "critical", 100)
    assert crash.advice.endswith(". The last good checkpoint is checkpoint-100.")


def test_an_error_that_training_survives_is_none(run):
    run.fail()
    run.run.attempt.failure = None
    run.send(Survived())
    run.conclude()
    assert not run.alerts


def test_a_better_explanation_corrects_the_alert_and_pages_nobody(run):
    run.fail(Cause.KILLED, final=True)
    run.fail(Cause.TIME_LIMIT, final=True)
    assert run.sent() == [("firing", "crash")]
    assert "time limit" in run.alert.summary


def test_a_new_attempt_makes_it_a_crash_and_its_first_step_resolves_it(run):
    run.fail()
    run.relaunch(resumed_from=80)
    assert (run.alert.attempt, run.alert.firing) == (1, True)
    run.log(loss=2.0)
    assert run.alert.resolution == "Attempt 2 is making progress."


def test_a_cancel_is_no_crash_and_takes_back_the_error_that_it_caused(run):
    run.fail(Cause.KILLED, final=True)
    run.fail(Cause.CANCELLED, final=True)
    run.conclude()
    assert run.sent() == [("firing", "crash"), ("resolved", "crash")]


@pytest.mark.parametrize("cause", SCHEDULED)
def test_the_scheduler_s_ending_is_told_only_with_nothing_to_follow(run, cause):
    run.fail(cause, final=True)
    run.relaunch(resumed_from=80)
    run.losses(noisy(2, 10))
    run.fail(cause, final=True)
    run.run.attempt.successor = "7002"
    run.watch(0, failure_age=600, job_alive=False)
    assert not run.alerts
    run.run.attempt.successor = None
    run.watch(0, failure_age=600)
    assert run.alert.advice.startswith("Resume it.")


def test_advice_stays_safe_to_obey(run):
    run.losses([float("nan")])
    assert run.alerts[0].advice.startswith("Stop the job.")
    run.fail(Cause.HARDWARE, final=True)
    assert "Stop" not in run.alerts[0].advice
    run.run.attempt.successor = "7002"
    run.watch(0)
    assert run.alerts[1].advice.startswith("Job 7002 is queued")
    assert "Resume" not in run.alerts[1].advice


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("SLURM: job 7 is OUT_OF_MEMORY", "--mem"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.", "--mem"),
        ("torch.OutOfMemoryError: CUDA out of memory.", "batch size"),
    ],
)
def test_host_and_gpu_memory_get_their_own_advice(run, line, word):
    run.fail(Cause.OUT_OF_MEMORY, line, final=True)
    assert word in run.alert.advice


def test_a_crash_ends_the_stall_that_led_to_it(run):
    run.watch(1e4)
    run.fail(Cause.NCCL, final=True)
    assert [(a.kind, a.firing, a.incident) for a in run.alerts] == [
        ("stall", False, 1),
        ("crash", True, 1),
    ]


def test_the_error_is_quoted_once_though_only_its_headline_has_a_rank_prefix():
    run = Timeline()
    run.fail(line="[rank0]: Exception: no scale", lines=("Traceback:", "Exception: no scale"))
    run.conclude()
    assert run.alert.evidence == ("Traceback:", "Exception: no scale")


@pytest.mark.parametrize(
    ("error", "ending"),
    [("Did you mean: 'x'?", "'x'?"), ("no such keys:", "keys."), ("x" * 300, "x…")],
)
def test_a_summary_ends_with_one_mark(error, ending):
    run = Timeline()
    run.fail(line=f"KeyError: {error}")
    run.conclude()
    assert run.alert.summary.endswith(ending)


def test_a_second_crash_says_where_the_first_was(run):
    run.fail()
    run.relaunch()
    run.fail()
    run.conclude()
    first, second = run.alerts
    assert second.summary.endswith(f"an earlier crash at step {first.step} in attempt 1.")
