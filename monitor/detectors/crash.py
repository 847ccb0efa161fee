"""An error that no step follows.

Misses a death that prints nothing, unless the process or the scheduler can be asked; that shows
as a stall. Resembles an error that the trainer survives, hence the short wait for a step.
"""

from msgspec import Struct

from monitor.detectors.base import LOSS_TROUBLE, Detector, Finding
from monitor.detectors.wording import at_step, clip, evidence
from monitor.model.alerts import Kind, Severity
from monitor.model.events import Cause
from monitor.model.run import RunState
from monitor.model.signals import Began, Failed, Live, Signal, Survived

_SAVE_ON_SIGNAL = (
    "Resume it. To lose less next time, have the scheduler signal the job a step and a save "
    "ahead (sbatch --signal), and save on that signal."
)
_WORDS = {
    Cause.OUT_OF_MEMORY: (
        "ran out of memory",
        "An unusually long batch is the common cause. Lower the batch size and accumulate "
        "gradients, cap the sequence length, or turn on flash attention.",
    ),
    Cause.NCCL: (
        "died of an NCCL error",
        "Most often the ranks fell out of step, so a longer timeout seldom helps. Find the rank "
        "that differs in the Flight Recorder dumps.",
    ),
    Cause.LOSS_SCALE_MINIMUM: (
        "stopped at the minimum loss scale",
        "The values no longer fit fp16. Resume in bf16 or fp32.",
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
        "Run it again. If the fault returns, leave that node out and report it.",
    ),
    Cause.EXCEPTION: ("crashed", "Fix the error shown, which is the first that any rank raised."),
}
_SCHEDULED = (Cause.TIME_LIMIT, Cause.PREEMPTED)
_HEADLINE_CHARS = 160


class CrashState(Struct, omit_defaults=True):
    waiting: Failed | None = None
    told: bool = False


class Crash(Detector[CrashState]):
    kind = Kind.CRASH
    blank = CrashState

    def notice(self, signal: Signal, run: RunState) -> None:
        if isinstance(signal, Failed):
            self.state.waiting = signal
            if signal.failure.final or self.state.told:
                self._tell()
        elif isinstance(signal, Survived):
            self.state = CrashState()
            self.clear("Training went on after the error.")

    def restart(self, began: Began, run: RunState) -> None:
        self._tell()
        super().restart(began, run)

    def watch(self, live: Live, run: RunState) -> None:
        wait = self.patience(live, run)
        if live.job_alive is False or (wait is not None and wait <= 0):
            self._tell()

    def patience(self, live: Live, run: RunState) -> float | None:
        if self.state.waiting is None or live.failure_age is None:
            return None
        tuning = self.tuning.crash
        grace = max(tuning.grace_seconds, tuning.grace_steps * (run.seconds_per_step or 0))
        return grace - live.failure_age

    def conclude(self, run: RunState) -> None:
        if self.state.waiting is None and not self.state.told and run.attempt.failure:
            self.state.waiting = Failed(run.attempt.failure, run.attempt.failure_step)
        self._tell()

    def _tell(self) -> None:
        if self.state.waiting is None:
            return
        failure, step = self.state.waiting.failure, self.state.waiting.step
        self.state = CrashState(told=True)
        happened, advice = _WORDS[failure.cause]
        summary = f"The job {happened}{at_step(step, 'after')}"
        if failure.rank is not None and failure.cause not in _SCHEDULED:
            summary += f", on rank {failure.rank}"
        lines = [line.strip() for line in failure.lines if line.strip()]
        # The explaining lines have shed the rank prefix that the headline may still have.
        headline = failure.line.strip()
        headline = next((line for line in reversed(lines) if headline.endswith(line)), headline)
        if failure.cause is Cause.EXCEPTION and headline:
            summary += f": {headline[:_HEADLINE_CHARS].rstrip('.')}"
        follows: tuple[Kind, ...] = (Kind.STALL, Kind.SLOWDOWN)
        if failure.cause not in _SCHEDULED:
            follows += (*LOSS_TROUBLE, Kind.DISK_LOW, Kind.CHECKPOINT_CORRUPT, Kind.CRASH)
        if not any(headline in line for line in lines):
            lines.append(headline)
        self.report(
            Finding(
                kind=self.kind,
                severity=Severity.CRITICAL,
                summary=f"{summary}.",
                advice=advice,
                evidence=evidence(*map(clip, lines)),
                step=step,
                at=failure.at,
                follows=follows,
            )
        )
