"""An error that no step follows.

Misses a death that prints nothing, unless the process or the scheduler can be asked; that shows
as a stall. Resembles an error that the trainer survives, hence the short wait for a step,
and a longer one if the script caught the error.
A cancel is no crash, and nor is a time limit or a preemption that another attempt follows.
"""

import re
from math import inf
from statistics import median_high

from msgspec import structs
from pydantic import Field

from monitor.detectors.base import LOSS_TROUBLE, SCHEDULED, Detector, State, Switch
from monitor.detectors.launches.blame import awaits_table, find_culprit, is_from_a_victim
from monitor.detectors.wording import at_step, clip, sentence
from monitor.model.alerts import Culprit, Kind, Severity
from monitor.model.events import Cause, Failure
from monitor.model.run import Attempt, RunState
from monitor.model.signals import CluesChanged, Failed, Live, Signal, Survived

_SAVE_ON_SIGNAL = (
    "To lose less next time, have the scheduler signal the job a step and a save "
    "ahead (sbatch --signal), and save on that signal."
)
_SUMMARY_AND_ADVICE = {
    Cause.OUT_OF_MEMORY: (
        "ran out of memory",
        "An unusually long batch is the common cause. Lower the batch size and accumulate "
        "gradients, cap the sequence length, or turn on flash attention.",
    ),
    Cause.NCCL: (
        "died of an NCCL error",
        "Most often the ranks fell out of step, so a longer timeout seldom helps. Find the rank "
        "that differs in the Flight Recorder dumps, and run with NCCL_DEBUG=INFO.",
    ),
    Cause.LOSS_SCALE_MINIMUM: (
        "stopped at the minimum loss scale",
        "The values no longer fit fp16. Switch to bf16 or fp32.",
    ),
    Cause.DISK_FULL: (
        "ran out of disk space",
        "Free some space, look at quotas and container limits, and check that old checkpoints "
        "are really being deleted.",
    ),
    Cause.KILLED: (
        "was killed",
        "If nobody stopped it, suspect the host's memory, which peaks during a save: look for "
        "the OOM killer in dmesg or sacct.",
    ),
    Cause.TIME_LIMIT: ("reached its time limit", _SAVE_ON_SIGNAL),
    Cause.PREEMPTED: ("was preempted", _SAVE_ON_SIGNAL),
    Cause.HARDWARE: (
        "died of a hardware fault",
        "If the fault returns, leave that node out and report it.",
    ),
    Cause.EXCEPTION: ("crashed", "Fix the error shown, which is the first that any rank raised."),
}
_OUT_OF_HOST_MEMORY = (
    "ran out of host memory",
    "Ask for more (sbatch --mem), or use fewer data-loader workers. Host memory peaks while a "
    "checkpoint is loaded or saved.",
)
_HOST_MEMORY = re.compile(
    r"oom.?kill|OUT_OF_MEMORY$|: Out Of Memory|cgroup|DefaultCPUAllocator|^MemoryError|bad_alloc"
    r"|Cannot allocate memory|node (?:is|was) running low on memory",
    re.IGNORECASE | re.MULTILINE,
)
_LOOK_ELSEWHERE = "The error shown only follows from trouble on another rank. Look there."
_GPU_MEMORY = re.compile(r"CUDA|HIP|GPU|CUBLAS|RESOURCE_EXHAUSTED")
# A crash joins the incident of a firing alert that may have led to its cause.
_ANY_TROUBLE = (*LOSS_TROUBLE, Kind.DISK_LOW, Kind.CHECKPOINT_CORRUPT, Kind.CRASH)
_PRECURSORS: dict[Cause, tuple[Kind, ...]] = {
    Cause.OUT_OF_MEMORY: (*_ANY_TROUBLE, Kind.MEMORY_LEAK),
    Cause.KILLED: (*_ANY_TROUBLE, Kind.MEMORY_LEAK),
    Cause.TIME_LIMIT: (Kind.TIME_LIMIT_AHEAD,),
    Cause.PREEMPTED: (),
}
_HEADLINE_CHARS = 160
# After an error that it caught, a job gets this many of its usual gaps to show life.
_GAPS_AFTER_CATCHING = 1.5
_LONGEST_AFTER_CATCHING = 600.0


class CrashSettings(Switch):
    grace_seconds: float = Field(
        default=10, ge=0, description="How long to wait for a step after an error."
    )
    grace_steps: float = Field(
        default=3, ge=0, description="The same in steps; the longer wait applies."
    )


class CrashState(State):
    waiting: Failed | None = None
    """An error that will be a crash unless a step follows it."""
    culprit: Culprit | None = None
    """The one that the alert names."""
    frozen: Culprit | None = None
    """A rank whose process was seen to be unable to run, since the job last moved."""
    gaps: list[float] = []
    """The last few silences that ended in progress."""


class Crash(Detector[CrashSettings, CrashState]):
    kind = Kind.CRASH
    severity = Severity.CRITICAL

    def notice(self, signal: Signal, run: RunState) -> None:
        if isinstance(signal, Failed):
            self.state.waiting, failure = signal, signal.failure
            if failure.cause is Cause.CANCELLED and self.state.firing:
                self.resolve("The job was cancelled.")
            # Even a final error waits for `watch`, since the job may have been stopped on purpose.
            if self.state.firing:
                self._report(run.attempt)
        elif isinstance(signal, CluesChanged) and self.state.firing:
            attempt = run.attempt
            if attempt.failure and self._blame(attempt.failure, attempt) != self.state.culprit:
                self.state.waiting = Failed(attempt.failure, attempt.failure_step)
                self._report(attempt)
        elif isinstance(signal, Survived):
            if self.state.waiting and self.state.waiting.failure.final and not self._is_scheduled():
                self._report(run.attempt)
            self.state = CrashState(gaps=self.state.gaps)
            self.resolve("Training went on after the error.")

    def restart(self, run: RunState) -> None:
        if not self._is_scheduled():
            self._report(run.attempt)
        super().restart(run)

    def moved(self, silence: float, run: RunState) -> None:
        if run.attempt.failure is None:
            self.state.frozen, self.state.gaps = None, [*self.state.gaps[-4:], silence]

    def watch(self, live: Live, run: RunState) -> None:
        self.state.frozen = self.state.frozen or live.culprit
        wait = self.patience(live, run)
        is_due = live.job_alive is False or (wait is not None and wait <= 0)
        if is_due and not self._is_routine(run):
            self._report(run.attempt)

    def patience(self, live: Live, run: RunState) -> float | None:
        if self.state.waiting is None or live.failure_age is None or self._is_routine(run):
            return None
        is_final = self.state.waiting.failure.final
        if is_final and not (self._awaits_the_scheduler() or awaits_table(run.attempt)):
            return 0.0
        steps = 0 if is_final or self._awaits_the_scheduler() else self.settings.grace_steps
        grace = max(self.settings.grace_seconds, steps * (run.seconds_per_step or 0))
        if not run.attempt.caught_its_errors:
            return grace - live.failure_age
        is_loading = live.job_alive and not run.attempt.trained
        due = inf if is_loading else _GAPS_AFTER_CATCHING * median_high(self.state.gaps or [0])
        return max(grace, min(due, _LONGEST_AFTER_CATCHING)) - min(live.failure_age, live.silence)

    def conclude(self, run: RunState) -> None:
        if self.state.waiting is None and not self.state.firing and run.attempt.failure:
            self.state.waiting = Failed(run.attempt.failure, run.attempt.failure_step)
        if not self._is_routine(run):
            self._report(run.attempt)

    def _is_scheduled(self) -> bool:
        return self.state.waiting is not None and self.state.waiting.failure.cause in SCHEDULED

    def _awaits_the_scheduler(self) -> bool:
        """A launcher's report of a SIGTERM may come just ahead of the notice that says why."""
        if self.state.waiting is None:
            return False
        failure = self.state.waiting.failure
        was_signalled = failure.cause is Cause.KILLED and failure.echo and failure.final
        return was_signalled or self._is_scheduled()

    def _is_routine(self, run: RunState) -> bool:
        return self._is_scheduled() and run.attempt.successor is not None

    def _blame(self, failure: Failure, attempt: Attempt) -> Culprit | None:
        if failure.cause in SCHEDULED:
            return None
        return self.state.frozen or find_culprit(attempt)

    def _report(self, attempt: Attempt) -> None:
        if self.state.waiting is None:
            return
        failure, step, earlier_attempt = structs.astuple(self.state.waiting)
        if failure.cause is Cause.CANCELLED:
            self.state = CrashState()
            return
        culprit = self._blame(failure, attempt)
        self.state.waiting, self.state.culprit = None, culprit
        happened, advice = _summary_and_advice(failure)
        from_victim = is_from_a_victim(failure, attempt)
        if from_victim and (culprit or failure.cause is Cause.EXCEPTION):
            advice = _LOOK_ELSEWHERE
        summary = f"The job {happened}{at_step(step, 'after')}"
        if culprit:
            summary += f", {'because of' if from_victim else 'on'} {culprit.name}"
        lines = [line.strip() for line in failure.lines if line.strip()]
        # The explaining lines have shed the rank prefix that the headline may still have.
        headline = failure.line.strip()
        headline = next((line for line in reversed(lines) if headline.endswith(line)), headline)
        names_the_cause = (failure.final or not failure.echo) and not (culprit and from_victim)
        if failure.cause is Cause.EXCEPTION and headline and names_the_cause:
            summary += f": {clip(headline, _HEADLINE_CHARS)}"
        if not any(headline in line for line in lines):
            lines.append(headline)
        self.fire(
            sentence(summary),
            step,
            *map(clip, lines),
            advice=advice,
            move="resume" if failure.cause in (*SCHEDULED, Cause.HARDWARE) else None,
            culprit=culprit,
            earlier_attempt=earlier_attempt,
            at=failure.at,
            follows=(Kind.STALL, Kind.SLOWDOWN, *_PRECURSORS.get(failure.cause, _ANY_TROUBLE)),
        )


def _summary_and_advice(failure: Failure) -> tuple[str, str]:
    text = "\n".join((failure.line.strip(), *failure.lines))
    on_host = _HOST_MEMORY.search(text) and not _GPU_MEMORY.search(failure.line)
    if failure.cause is Cause.OUT_OF_MEMORY and on_host:
        return _OUT_OF_HOST_MEMORY
    return _SUMMARY_AND_ADVICE[failure.cause]
