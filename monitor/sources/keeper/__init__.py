"""Keeps the last good checkpoint from the trainer's rotation, by hard links.

`rescue` links it once the trouble shows. That may be only after its deletion, so `keep` links each
whole checkpoint as it appears, and lets it go once newer ones have come.
"""

import shutil
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from msgspec import Struct

from monitor.model.files import Note
from monitor.model.run import Checkpoint, CheckpointStatus
from monitor.sources.keeper.links import Copy, kept_names, locked

SPARE_CHECKPOINTS = 3
"""A rescue needs free space for this many: the one it holds, the trainer's next, and one more."""
_STOP_SECONDS = 5.0


class Kept(Struct, frozen=True):
    paths: dict[str, str]
    """Where each of the run's copies is, by checkpoint name. Any other has none."""
    note: Note | None = None


class Keeper:
    """Works in the background, so that a hung mount holds nobody up; calls `wake` on news."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._changed = threading.Condition()
        self._tasks: dict[int, Callable[[], Kept]] = {}
        self._at_work_on: int | None = None
        self._untaken: dict[int, Kept] = {}
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name="keeper", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Finishes what was asked for first, within a few seconds."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        if self._thread.is_alive():
            self._thread.join(_STOP_SECONDS)

    def ask(self, run_id: int, task: Callable[[], Kept], wait: float = 0) -> Kept | None:
        """Replaces the run's waiting task. Returns its outcome if that takes under `wait` s."""

        def is_done() -> bool:
            return run_id not in self._tasks and self._at_work_on != run_id

        with self._changed:
            self._tasks[run_id] = task
            self._changed.notify_all()
            return self._untaken.pop(run_id) if self._changed.wait_for(is_done, wait) else None

    def take(self) -> dict[int, Kept]:
        with self._changed:
            news, self._untaken = self._untaken, {}
        return news

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._tasks or self._stopping)
                if not self._tasks:
                    return
                run_id = self._at_work_on = next(iter(self._tasks))
                task = self._tasks.pop(run_id)
            kept = task()
            with self._changed:
                self._untaken[run_id], self._at_work_on = kept, None
                self._changed.notify_all()
            self._wake()


def keep(checkpoints: Sequence[Checkpoint], last_good: str | None, recent: int) -> Kept:
    """Holds the last good checkpoint and the `recent` newest, and lets the run's others go.

    With no `recent` the run is over, so only a last good one that was deleted is held.
    """
    copied = _copied(checkpoints)
    available = [each for each in checkpoints if each.name in copied or _is_on_disk(each)]
    held = {each.name for each in sorted(available, key=_age, reverse=True)[:recent]}
    held |= {c.name for c in available if c.name == last_good and (recent or not _is_on_disk(c))}
    return _hold(checkpoints, held, copied)


def rescue(checkpoints: Sequence[Checkpoint], last_good: str | None) -> Kept:
    """Holds that one alone, if the disk has room to spare."""
    held = [last_good] if last_good else []
    return _hold(checkpoints, held, _copied(checkpoints), spare=SPARE_CHECKPOINTS)


def _hold(
    checkpoints: Sequence[Checkpoint], held: Collection[str], copied: set[str], spare: int = 0
) -> Kept:
    paths, note = {}, None
    for checkpoint in checkpoints:
        name, size = checkpoint.name, checkpoint.size_bytes or 0
        is_linkable = name in held and _is_on_disk(checkpoint)
        if checkpoint.path is None or not (is_linkable or name in copied):
            continue
        copy, folder = Copy(Path(checkpoint.path)), Path(checkpoint.path).parent
        try:
            if name not in copied and spare and shutil.disk_usage(folder).free < spare * size:
                note = _not_kept(name, "the disk has no room to spare", "Copy it to another disk.")
                continue
            with locked(folder):
                if is_linkable:
                    copy.make(size)
                if name in held and copy.is_sound():
                    paths[name] = str(copy.path)
                else:
                    copy.remove()
        except OSError as error:
            fix = "Run trainmon as the job's user, on a file system that has hard links."
            note = _not_kept(name, error.strerror or str(error), fix)
            if name in held and name in copied and checkpoint.kept_at:
                # A copy that is forgotten is no longer held, and it may be the only one.
                paths[name] = checkpoint.kept_at
    return Kept(paths, note)


def _not_kept(name: str, reason: str, fix: str) -> Note:
    return Note("checkpoint_not_kept", f"Could not keep {name}: {reason}.", fix)


def _copied(checkpoints: Sequence[Checkpoint]) -> set[str]:
    """While their folder cannot be listed, the copies that were known are taken to be there."""
    places = {each.name: Path(each.path) for each in checkpoints if each.path}
    try:
        linked = {folder: kept_names(folder) for folder in {p.parent for p in places.values()}}
    except OSError:
        return {each.name for each in checkpoints if each.kept_at}
    return {name for name, path in places.items() if path.name in linked[path.parent]}


def _is_on_disk(checkpoint: Checkpoint) -> bool:
    return checkpoint.path is not None and checkpoint.status is CheckpointStatus.WHOLE


def _age(checkpoint: Checkpoint) -> tuple[int, float, int]:
    return checkpoint.attempt, checkpoint.modified or 0.0, checkpoint.step or 0
