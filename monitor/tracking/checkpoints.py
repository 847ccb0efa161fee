"""Joins what logs say of checkpoints with what is on disk."""

import re
from posixpath import basename

from msgspec import structs

from monitor.model.events import Saved
from monitor.model.run import Checkpoint, CheckpointStatus, RunState

_DIGITS = re.compile(r"\d+")


def named(run: RunState, saved: Saved, step: int | None, attempt: int) -> list[Checkpoint]:
    """The changes that follow from a log or a state file naming a checkpoint."""
    name = basename(saved.path.replace("\\", "/").rstrip("/"))
    known = run.checkpoints.get(name)
    if saved.step is not None:
        step = saved.step
    if not name:
        return []
    if known is not None and known.path is not None:
        # The disk has the last word, but only the log knows the step of a plain `ckpt.pt`.
        news = not saved.deleted and saved.step is None and step is not None
        later = news and (known.step is None or not _DIGITS.search(name))
        return [structs.replace(known, step=step)] if later and step != known.step else []
    if saved.deleted:
        gone = CheckpointStatus.DELETED
        return [structs.replace(known, status=gone) if known else Checkpoint(name, step, gone)]
    told = Checkpoint(name, step, CheckpointStatus.UNSEEN, attempt=attempt)
    if any(_rotated_out(told, other) for other in run.checkpoints.values() if other.path):
        told = structs.replace(told, status=CheckpointStatus.DELETED)
    return [] if told == known else [told]


def found(run: RunState, seen: Checkpoint) -> list[Checkpoint]:
    """The changes that follow from a look at the disk."""
    known = run.checkpoints.get(seen.name)
    seen = structs.replace(seen, attempt=_attempt_of(run, seen, known))
    if known is not None:
        step = known.step if seen.step is None else seen.step
        seen = structs.replace(seen, step=step, kept_at=known.kept_at)
        unchanged = (known.modified, known.size_bytes) == (seen.modified, seen.size_bytes)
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
