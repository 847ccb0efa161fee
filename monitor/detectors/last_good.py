"""Which checkpoint to go back to."""

from collections.abc import Iterable

from msgspec import Struct

from monitor.model.run import Checkpoint, CheckpointStatus, RunState

_MAX_STEPLESS = 50
_MAX_HARMS = 20


class Harm(Struct, frozen=True):
    """Weights that this attempt saved after that step are not to be trusted."""

    attempt: int
    sound_until: int


class Lineage(Struct, omit_defaults=True):
    """What a checkpoint's own record does not say about it."""

    seen_at: dict[str, int] = {}
    """For one that states no step, where the run stood when it last changed: its latest step."""
    past_harms: list[Harm] = []
    """From attempts that ended in trouble. Their alerts resolve, but their saves stay spoiled."""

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

    def last_good(self, run: RunState, present: Iterable[Harm]) -> Checkpoint | None:
        harms = [*self.past_harms, *present]
        good = [
            checkpoint
            for checkpoint in run.checkpoints.values()
            if _loadable(checkpoint) and not any(self._spoils(harm, checkpoint) for harm in harms)
        ]
        # Steps start over with a launch that resumes nothing, so its saves are the newer ones.
        fresh = max((a.number for a in run.attempts if a.trained and not a.resumed_from), default=1)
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


def _loadable(checkpoint: Checkpoint) -> bool:
    if checkpoint.status is CheckpointStatus.DELETED:
        return checkpoint.kept_at is not None
    return checkpoint.status in (CheckpointStatus.WHOLE, CheckpointStatus.UNSEEN)


def checkpoint_advice(checkpoint: Checkpoint | None, run: RunState) -> str:
    if checkpoint is None:
        if run.checkpoints:
            return "No good checkpoint from before the trouble is left."
        return "No checkpoint of this run has been seen."
    if checkpoint.status is CheckpointStatus.DELETED:
        return f"The last good checkpoint is {checkpoint.name}, kept at {checkpoint.kept_at}."
    if checkpoint.status is CheckpointStatus.UNSEEN:
        return f"The last good checkpoint is {checkpoint.name}, if it is still there."
    return f"The last good checkpoint is {checkpoint.name}."
