"""Keeps the last good checkpoint from the trainer's rotation, by hard links.

Which one is the last good one may be known only after it is deleted. So each whole checkpoint is
linked as it appears, and let go once newer ones have come and it is not the last good one.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from monitor.model.files import Note
from monitor.model.run import Checkpoint, CheckpointStatus
from monitor.sources.keeper.links import Copy, kept_names
from monitor.sources.keeper.settings import KeeperSettings

_STOP_SECONDS = 5.0


class Kept(Struct, frozen=True):
    paths: dict[str, str]
    """Where each of the run's copies is, by checkpoint name. Any other has none."""
    note: Note | None = None


class Keeper:
    """Works in the background, so that a hung mount holds nobody up; calls `wake` on news."""

    def __init__(self, settings: KeeperSettings, *, wake: Callable[[], None]) -> None:
        self._recent = settings.recent
        self._wake = wake
        self._changed = threading.Condition()
        self._wanted: dict[int, tuple[list[Checkpoint], str | None, int]] = {}
        self._untaken: dict[int, Kept] = {}
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name="keeper", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Finishes what was asked for first, within a few seconds."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        if self._thread.is_alive():
            self._thread.join(_STOP_SECONDS)

    def update(
        self,
        run_id: int,
        checkpoints: Iterable[Checkpoint],
        last_good: str | None,
        *,
        finished: bool = False,
    ) -> None:
        """Call it when any of these changes, once the run's logs have been read to their end."""
        with self._changed:
            self._wanted[run_id] = (list(checkpoints), last_good, 0 if finished else self._recent)
            self._changed.notify()

    def take(self) -> dict[int, Kept]:
        with self._changed:
            news, self._untaken = self._untaken, {}
        return news

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._wanted or self._stopping)
                if not self._wanted:
                    return
                run_id = next(iter(self._wanted))
                wanted = self._wanted.pop(run_id)
            kept = keep(*wanted)
            with self._changed:
                self._untaken[run_id] = kept
            self._wake()


def keep(checkpoints: Sequence[Checkpoint], last_good: str | None, recent: int) -> Kept:
    """Holds the last good checkpoint and the `recent` newest, and lets the run's others go.

    With no `recent` the run is over, so only a last good one that was deleted is held.
    """
    places = {each.name: Path(each.path) for each in checkpoints if each.path}
    linked = {parent: kept_names(parent) for parent in {path.parent for path in places.values()}}
    copied = {name for name, path in places.items() if path.name in linked[path.parent]}
    candidates = [
        each
        for each in sorted(checkpoints, key=_age, reverse=True)
        if each.name in copied or (each.path and each.status is CheckpointStatus.WHOLE)
    ]
    paths, note = {}, None
    for rank, checkpoint in enumerate(candidates):
        is_whole = checkpoint.status is CheckpointStatus.WHOLE
        is_held = rank < recent or (checkpoint.name == last_good and bool(recent or not is_whole))
        copy = Copy(places[checkpoint.name])
        try:
            if is_held and is_whole:
                copy.make(checkpoint.size_bytes or 0)
            if is_held and copy.is_sound():
                paths[checkpoint.name] = str(copy.path)
            elif checkpoint.name in copied:
                copy.remove()
        except OSError as error:
            note = Note(
                "checkpoint_not_kept",
                f"Could not keep {checkpoint.name}: {error.strerror or error}.",
                "Run trainmon as the job's user, on a file system that has hard links.",
            )
    return Kept(paths, note)


def _age(checkpoint: Checkpoint) -> tuple[int, float, int]:
    return checkpoint.attempt, checkpoint.modified or 0.0, checkpoint.step or 0
