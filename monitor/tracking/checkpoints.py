"""Joins what logs say of checkpoints with what is on disk."""

import re
from posixpath import basename

from msgspec import structs

from monitor.model.events import Saved
from monitor.model.run import Checkpoint, CheckpointStatus, RunState
from monitor.tracking.state import FileAttempt, TrackerState
from monitor.tracking.units import EpochLength

_DIGITS = re.compile(r"\d+")
_FAR_BEHIND = 0.6
"""With gradients accumulated, the optimizer has taken at most half as many steps as the bar."""
_LIGHTNING_NAME = re.compile(r"epoch=(\d{1,9})\b.*step=(\d{1,15})")


def named(run: RunState, saved: Saved, file: FileAttempt) -> list[Checkpoint]:
    """The changes that follow from a log or a state file naming a checkpoint."""
    name = basename(saved.path.replace("\\", "/").rstrip("/"))
    if not name:
        return []
    known = run.checkpoints.get(name)
    step = _step_saved(name, file) if saved.step is None else saved.step
    if known is not None and known.path is not None:
        # The disk has the last word, but only the log knows the step of a plain `ckpt.pt`.
        news = not saved.deleted and saved.step is None and step is not None
        later = news and (known.step is None or not _DIGITS.search(name))
        return [structs.replace(known, step=step)] if later and step != known.step else []
    if saved.deleted:
        gone = CheckpointStatus.DELETED
        return [structs.replace(known, status=gone) if known else Checkpoint(name, step, gone)]
    told = Checkpoint(name, step, CheckpointStatus.UNSEEN, attempt=file.number)
    if any(_rotated_out(told, other) for other in run.checkpoints.values() if other.path):
        told = structs.replace(told, status=CheckpointStatus.DELETED)
    return [] if told == known else [told]


def found(run: RunState, seen: Checkpoint) -> list[Checkpoint]:
    """The changes that follow from a look at the disk."""
    known = run.checkpoints.get(seen.name)
    seen = structs.replace(seen, attempt=_attempt_of(run, seen, known))
    if known is not None:
        unchanged = (known.modified, known.size_bytes) == (seen.modified, seen.size_bytes)
        may_have_moved = unchanged and _LIGHTNING_NAME.search(seen.name)  # see `in_batches`
        step = known.step if seen.step is None or may_have_moved else seen.step
        seen = structs.replace(seen, step=step, kept_at=known.kept_at, spoiled=known.spoiled)
        given_up = known.status is CheckpointStatus.CORRUPT and unchanged
        if seen == known or (given_up and seen.status is CheckpointStatus.WRITING):
            return []
    missing = [
        structs.replace(other, status=CheckpointStatus.DELETED)
        for other in run.checkpoints.values()
        if other.status is CheckpointStatus.UNSEEN and _rotated_out(other, seen)
    ]
    return [seen, *missing]


def abandoned(run: RunState) -> list[Checkpoint]:
    """Nobody is writing any more, so what is incomplete will stay so."""
    return [
        structs.replace(checkpoint, status=CheckpointStatus.CORRUPT)
        for checkpoint in run.checkpoints.values()
        if checkpoint.status is CheckpointStatus.WRITING
    ]


def is_far_behind(run: RunState, seen: Checkpoint) -> bool:
    """Lightning has just saved it, yet it names a step that the bar passed long ago."""
    is_new = seen.name not in run.checkpoints and _LIGHTNING_NAME.search(seen.name) is not None
    return is_new and 0 < (seen.step or 0) < _FAR_BEHIND * (run.attempt.step or 0)


def in_batches(run: TrackerState) -> list[Checkpoint]:
    """Lightning names a checkpoint for the optimizer's step, while its bar counts batches.

    Where they differ, it moves to the latest batch at which it can have been saved. Left at its
    own step, one from after a NaN would pass for one from before.
    """
    console = run.console_with_losses()
    if console is None:
        return []
    batches, moved = console.current.epoch_length, []
    for checkpoint in run.checkpoints.values():
        name = _LIGHTNING_NAME.search(checkpoint.name)
        if name and checkpoint.step == int(name[2]):
            epoch = int(name[1])
            own = EpochLength(epoch, True, at_most=checkpoint.step / epoch if epoch else None)
            run.counts_batches |= batches.exceeds(own)
            batch = min(round((epoch + 1) * batches.at_least), run.attempt.step or 0)
            if batch > checkpoint.step:
                moved.append(structs.replace(checkpoint, step=batch))
    return moved if run.counts_batches else []


def _step_saved(name: str, file: FileAttempt) -> int | None:
    """A number in the name is the step if it fits: a save on a signal may follow the last line."""
    if file.step is None:
        return None
    numbers = (int(digits[:18]) for digits in _DIGITS.findall(name))
    return next((n for n in numbers if 0 <= n - file.step <= file.widest_gap), file.step)


def _rotated_out(unseen: Checkpoint, on_disk: Checkpoint) -> bool:
    """We can see the folder that it was saved to, and a later one is there in its place."""
    if unseen.step is None or on_disk.step is None or unseen.step >= on_disk.step:
        return False
    return _DIGITS.sub("", unseen.name) == _DIGITS.sub("", on_disk.name)


def _attempt_of(run: RunState, seen: Checkpoint, known: Checkpoint | None) -> int:
    if known is not None and (known.path is None or known.modified == seen.modified):
        return known.attempt
    if seen.step is None:
        return run.attempt.number
    for attempt in reversed(run.attempts):
        if (attempt.resumed_from or 0) < seen.step <= (attempt.step or 0) + 1:
            return attempt.number
    earlier = seen.step <= (run.attempt.resumed_from or 0)
    return 1 if earlier else run.attempt.number
