"""The pipeline, once, over files at rest."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from monitor.model.errors import TrainmonError
from monitor.model.files import FileSkipped
from monitor.model.views import RunView
from monitor.pipeline.collector import Collector
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.ownership import Ownership
from monitor.pipeline.reader import Reader
from monitor.pipeline.supervisor import Supervisor
from monitor.settings import Settings
from monitor.sources.follower import Follower
from monitor.store.engine.database import Database
from monitor.store.runs import queries

MAX_RESTARTS = 50

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scan:
    runs: list[RunView]
    files: list[FollowedFile]
    skipped: list[FileSkipped]


def scan(
    paths: Sequence[str],
    settings: Settings,
    database: Database,
    ownership: Ownership,
    on_progress: Callable[[int, int], None] = lambda read, total: None,
) -> Scan:
    follower = Follower(paths, settings.follow)
    sightings = follower.survey(at_rest=True)
    reader = Reader(follower, at_rest=True)
    for restarts_left in reversed(range(MAX_RESTARTS)):
        collector = Collector(database, follower, settings, ownership, Supervisor(), reader)
        collector.notice(sightings)
        try:
            _read_all(collector, reader, on_progress)
            break
        except TrainmonError:
            raise
        except Exception:
            if not restarts_left:
                raise
            log.exception("internal error; going on without that piece")
    with database.read() as connection:
        with_files = {file.run_id for file in collector.files.values()}
        views = [
            queries.run(connection, run_id)
            for run_id, run in sorted(collector.registry.runs.items())
            if run_id in with_files or run.state.checkpoints
        ]
    runs = [view for view in views if view is not None]
    return Scan(runs, list(collector.files.values()), list(collector.skips.by_path.values()))


def _read_all(
    collector: Collector, reader: Reader, on_progress: Callable[[int, int], None]
) -> None:
    total, counted = 0, 0
    while collector.work():
        if counted < len(collector.files):
            counted = len(collector.files)
            total = sum(file.seen.size - file.cursor.offset for file in collector.files.values())
        on_progress(min(reader.bytes_read, total), total)
