"""Which checkpoints are spoiled, and which one to go back to."""

import re
from collections.abc import Iterable

from msgspec import Struct

from monitor.model.events import Cause
from monitor.model.run import Attempt, Checkpoint, CheckpointStatus, RunState

_MAX_STEPLESS = 50
_MAX_HARMS = 20
_RECENT_ATTEMPTS = 20
_LOAD_ERROR = re.compile(
    r"checkpoint|ckpt|state_?dict|safetensor|pickl|PytorchStreamReader|zip|EOFError"
    r"|size mismatch|(?<![a-z])load(?:ing)?(?![a-z]|_dataset)|resum|restor",
    re.IGNORECASE,
)
_SEPARATORS = re.compile(r"""[/\\\s'"]+""")


class Harm(Struct, frozen=True):
    """Weights that this attempt saved after that step are not to be trusted."""

    attempt: int
    sound_until: int


class Lineage(Struct, omit_defaults=True):
    """What a checkpoint's own record does not say about it."""

    seen_at: dict[str, int] = {}
    """For a checkpoint that states no step, this is where the run stood when it last changed."""
    past_harms: list[Harm] = []
    """An attempt's alerts resolve when the next one trains, but its saves stay spoiled."""

    def note_checkpoint(self, checkpoint: Checkpoint, run: RunState) -> None:
        if checkpoint.step is not None or checkpoint.status is CheckpointStatus.DELETED:
            return
        self.seen_at.pop(checkpoint.name, None)
        if run.attempt.step is not None:
            self.seen_at[checkpoint.name] = run.attempt.step
        if len(self.seen_at) > _MAX_STEPLESS:
            del self.seen_at[next(iter(self.seen_at))]

    def note_harm(self, harm: Harm) -> None:
        self.past_harms = [*self.past_harms, harm][-_MAX_HARMS:]

    def spoiled(self, run: RunState, present: Iterable[Harm]) -> set[str]:
        harms = [*self.past_harms, *present]
        return unloadable(run) | {
            checkpoint.name
            for checkpoint in filter(is_complete, run.checkpoints.values())
            if checkpoint.nan_in or (harms and any(self._spoils(h, checkpoint) for h in harms))
        }

    def last_good(self, run: RunState, present: Iterable[Harm]) -> Checkpoint | None:
        spoiled = self.spoiled(run, present)
        good = [c for c in run.checkpoints.values() if is_complete(c) and c.name not in spoiled]
        # What starts from scratch after a finished attempt is new work, so its saves come first.
        # After any other ending, the save with the most training in it is the best.
        finished, fresh = False, 1
        for attempt in run.attempts:
            if attempt.trained:
                fresh = attempt.number if finished and not attempt.resumed_from else fresh
                finished = attempt.finished
        return max(
            reversed(good),
            key=lambda c: (c.attempt >= fresh, -1 if c.step is None else c.step, c.modified or 0),
            default=None,
        )

    def _spoils(self, harm: Harm, checkpoint: Checkpoint) -> bool:
        if checkpoint.attempt != harm.attempt:
            return False
        step = self.seen_at.get(checkpoint.name) if checkpoint.step is None else checkpoint.step
        return step is None or step > harm.sound_until


def is_complete(checkpoint: Checkpoint) -> bool:
    if checkpoint.status is CheckpointStatus.DELETED:
        return checkpoint.kept_at is not None
    return checkpoint.status in (CheckpointStatus.WHOLE, CheckpointStatus.UNSEEN)


def unloadable(run: RunState) -> set[str]:
    """The checkpoints that a launch failed to load, unless a later one has trained from them.

    An error before the first step is blamed on the checkpoint if it speaks of loading, or if it is
    the second such error with that checkpoint.
    """
    doubted: set[str] = set()
    failed: set[str] = set()
    for attempt in run.attempts[-_RECENT_ATTEMPTS:]:
        failure = attempt.failure
        if attempt.trained:
            if doubted:
                loaded = _resumed(attempt, run, attempt.checkpoint or "")
                doubted, failed = doubted - loaded, failed - loaded
        elif failure and failure.cause is Cause.EXCEPTION:
            text = " ".join((failure.line, *failure.lines))
            tried = _resumed(attempt, run, f"{attempt.checkpoint or ''} {text}")
            failed |= tried if _LOAD_ERROR.search(text) else tried & doubted
            doubted |= tried
    return failed


def _resumed(attempt: Attempt, run: RunState, text: str) -> set[str]:
    """The checkpoints from before the attempt that the text names, or else those at its start."""
    earlier = [
        c for c in run.checkpoints.values() if c.attempt <= attempt.number and is_complete(c)
    ]
    words = {word.rstrip(".,:") for word in _SEPARATORS.split(text)}
    named = {c.name for c in earlier if c.name in words}
    return named or {c.name for c in earlier if c.step and c.step == attempt.resumed_from}
