"""Tells the keeper which checkpoints matter, and the runs what it has kept."""

from collections.abc import Callable
from functools import partial

from msgspec import structs

from monitor.model.run import Checkpoint
from monitor.pipeline.watched_run import End, WatchedRun
from monitor.sources.keeper import Keeper, Kept, keep, rescue
from monitor.sources.keeper.settings import KeeperSettings

RESCUE_SECONDS = 1.0
"""An alert waits this long for the links, so that its message can tell of them."""


class KeptCheckpoints:
    def __init__(self, settings: KeeperSettings, wake: Callable[[], None]) -> None:
        self._settings = settings
        self._keeper = Keeper(wake)
        self._requested: dict[int, object] = {}
        self._rescued: dict[int, str | None] = {}
        self._kept: dict[int, Kept] = {}

    def start(self) -> None:
        if self._settings.enabled is not False:
            self._keeper.start()

    def stop(self) -> None:
        self._keeper.stop()

    def forget(self, run_id: int) -> None:
        for table in (self._requested, self._rescued, self._kept):
            table.pop(run_id, None)

    def take_news(self) -> list[int]:
        """The runs that should be reviewed."""
        news = self._keeper.take()
        self._kept |= news
        return list(news)

    def review(self, run: WatchedRun) -> None:
        if self._settings.enabled is False:
            return
        self._note_copies(run)
        checkpoints, attempt = list(run.state.checkpoints.values()), run.state.attempt
        is_endangered = bool(run.detectors.grave_harms()) and run.end is not End.AT_REST
        has_copies = any(each.kept_at for each in checkpoints)
        if not checkpoints or not (self._settings.enabled or is_endangered or has_copies):
            run.file_notes.pop("keeper", None)
            return
        good = run.detectors.last_good_checkpoint(run.state)
        is_finished = attempt.finished and not attempt.failure
        name = good.name if good else None
        if self._settings.enabled:
            task = partial(keep, checkpoints, name, 0 if is_finished else self._settings.recent)
        else:
            is_wanted = good and (good.kept_at or (is_endangered and not is_finished))
            name = name if good and is_wanted and _can_be_linked(good) else None
            task = partial(rescue, checkpoints, name)
        if self._requested.get(run.id) == task.args:
            return
        self._requested[run.id] = task.args
        wait = 0.0
        if is_endangered and self._rescued.get(run.id) != name:
            self._rescued[run.id], wait = name, RESCUE_SECONDS
        if kept := self._keeper.ask(run.id, task, wait):
            self._kept[run.id] = kept
            self._note_copies(run)

    def _note_copies(self, run: WatchedRun) -> None:
        if (kept := self._kept.get(run.id)) is None:
            return
        run.file_notes["keeper"] = [kept.note] if kept.note else []
        run.tracker.update_checkpoints(
            [
                structs.replace(checkpoint, kept_at=kept.paths.get(name))
                for name, checkpoint in run.state.checkpoints.items()
                if checkpoint.kept_at != kept.paths.get(name)
            ]
        )


def _can_be_linked(checkpoint: Checkpoint) -> bool:
    """A name with no number, such as `ckpt.pt`, is written again, and its links change with it."""
    return any(map(str.isdigit, checkpoint.name))
