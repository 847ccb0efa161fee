"""Tells the keeper which checkpoints matter, and the runs what it has kept."""

from collections.abc import Callable

from msgspec import structs

from monitor.pipeline.watched_run import WatchedRun
from monitor.sources.keeper import Keeper, Kept
from monitor.sources.keeper.settings import KeeperSettings


class Keeping:
    def __init__(self, settings: KeeperSettings, wake: Callable[[], None]) -> None:
        self._enabled = settings.enabled
        self._keeper = Keeper(settings, wake=wake)
        self._told: dict[int, object] = {}
        self._kept: dict[int, Kept] = {}

    def start(self) -> None:
        if self._enabled:
            self._keeper.start()

    def stop(self) -> None:
        self._keeper.stop()

    def take_news(self) -> list[int]:
        """The runs that should be reviewed."""
        news = self._keeper.take()
        self._kept |= news
        return list(news)

    def review(self, run: WatchedRun) -> None:
        if not self._enabled:
            return
        if (kept := self._kept.get(run.id)) is not None:
            run.memory.file_notes["keeper"] = [kept.note] if kept.note else []
            run.tracker.update_checkpoints(
                [
                    structs.replace(checkpoint, kept_at=kept.paths.get(name))
                    for name, checkpoint in run.state.checkpoints.items()
                    if checkpoint.kept_at != kept.paths.get(name)
                ]
            )
        checkpoints, attempt = list(run.state.checkpoints.values()), run.state.attempt
        last_good = run.detectors.last_good_checkpoint(run.state)
        name = last_good.name if last_good else None
        finished = attempt.finished and not attempt.failure
        if checkpoints and self._told.get(run.id) != (checkpoints, name, finished):
            self._told[run.id] = (checkpoints, name, finished)
            self._keeper.update(run.id, checkpoints, name, finished=finished)
