"""Decides what is read next, and gives each piece its transaction."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from monitor.model.files import CheckpointSeen, FileGone, FileSeen, FileSkipped, Sighting
from monitor.model.run import Checkpoint, CheckpointStatus
from monitor.model.stored import Place
from monitor.pipeline.admission import Admission
from monitor.pipeline.backlog import HEAVY_BYTES, Backlog, Item
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.ingest import Ingest
from monitor.pipeline.moves import Moves
from monitor.pipeline.ownership import Ownership
from monitor.pipeline.placement import Placement
from monitor.pipeline.reader import Reader
from monitor.pipeline.registry import RunRegistry
from monitor.pipeline.skips import Skips
from monitor.pipeline.watched_run import End, WatchedRun
from monitor.settings import Settings
from monitor.sources.follower import Follower
from monitor.store.database import Database
from monitor.store.writer import Writer


class Supervisor:
    """What becomes of runs besides reading them. This one is a scan's: all is history."""

    at_rest = True
    began = float("inf")
    """Files modified since then were written under our eyes."""

    def __init__(self) -> None:
        self.caught_up: set[int] = set()

    def is_history(self, run_id: int) -> bool:
        return run_id not in self.caught_up

    def catch_up(self, run: WatchedRun, files: list[FollowedFile]) -> None:
        """All that was already in the run's files has been read."""
        run.conclude(End.AT_REST)

    def review(self, run: WatchedRun, files: list[FollowedFile], *, moved: bool) -> None:
        """The run has changed, and is about to be saved."""

    def drop(self, run_id: int) -> None:
        self.caught_up.discard(run_id)


class Collector:
    """After an exception its memory is ahead of the store: make a new one from `sightings`."""

    def __init__(
        self,
        database: Database,
        follower: Follower,
        settings: Settings,
        ownership: Ownership,
        supervisor: Supervisor,
        reader: Reader,
    ) -> None:
        self._database, self._ownership, self._supervisor = database, ownership, supervisor
        self._reader, self.skips = reader, Skips(aloud=not supervisor.at_rest)
        self._retention_days = None if supervisor.at_rest else settings.retention_days
        self.registry = RunRegistry(settings, ownership.place)
        self._placement = Placement(settings, self.registry)
        self.admission = Admission(
            database,
            follower,
            settings,
            ownership,
            self.registry,
            self._placement,
            self.skips,
            self._follow_moves,
            at_rest=supervisor.at_rest,
        )
        self.sightings: dict[str, FileSeen | CheckpointSeen] = {}
        self._follower = follower
        self._moves = Moves(database, follower, settings, ownership, self.sightings)
        self.files: dict[str, FollowedFile] = {}
        self._files_by_run: dict[int, dict[str, FollowedFile]] = {}
        self._backlog = Backlog()
        self._grown: dict[FollowedFile, None] = {}
        self._unowned: dict[str, Item] = {}
        self._settled: set[int] = set()
        self._unsettled = False

    def notice(self, sightings: Iterable[Sighting]) -> None:
        for seen in sightings:
            match seen:
                case FileSeen(path=path) if path in self.files:
                    file = self.files[path]
                    self.sightings[path] = file.seen = seen
                    file.is_gone = False
                    if file not in self._backlog:
                        self._grown[file] = None
                case FileSeen(path=path) | CheckpointSeen(checkpoint=Checkpoint(path=str(path))):
                    self.sightings[path] = seen
                    self.admission.add(path, seen)
                case FileGone(path=path):
                    self.sightings.pop(path, None)
                    if path in self.files:
                        self.files[path].is_gone = True
                    self.admission.discard(path)
                    self.skips.remove(path)
                case FileSkipped():
                    self.skips.notice(seen)

    def work(self) -> bool:
        """Does a little, the files being written first. Whether there is more to do."""
        self.read_growth()
        if self.admission:
            self._enqueue(self.admission.work())
            self._supervisor.caught_up |= self.admission.claims.inherited
        elif self._unsettled and self._backlog.only_heavy():
            self._settle()
        elif self._backlog:
            self._read_backlog()
        return bool(self._grown or self.admission or self._backlog or self._unsettled)

    def has_light_work(self) -> bool:
        """Besides growth and big files."""
        return bool(self.admission or self._unsettled) or not self._backlog.only_heavy()

    def read_growth(self) -> None:
        grown, self._grown = self._grown, {}
        for file in grown:
            may_have_moved = file.path in self._reader.replaced and bool(self.admission)
            if may_have_moved or self._read(file):
                self._grown[file] = None

    def read_all_but_big_files(self) -> None:
        self.read_growth()
        while self.admission or not self._backlog.only_heavy():
            self.work()

    def files_of(self, run_id: int) -> list[FollowedFile]:
        return [f for f in self._files_by_run.get(run_id, {}).values() if f.run_id is not None]

    def is_up_to_date(self, run: WatchedRun) -> bool:
        unread = (file in self._grown or file in self._backlog for file in self.files_of(run.id))
        return run.id in self._settled and not any(unread)

    @contextmanager
    def transaction(self, place: Place | None) -> Iterator[Ingest]:
        with self._database.write() as connection:
            if place is not None:
                self._ownership.check(connection, place)
            writer, supervisor = Writer(connection, time.time()), self._supervisor
            ingest = Ingest(
                connection,
                writer,
                self.registry,
                self._placement,
                self.files_of,
                supervisor.caught_up,
            )
            yield ingest
            self._index(ingest)
            for run in ingest.touched.values():
                if run.place != place:
                    self._ownership.check(connection, run.place)
                if run.id in self._settled and not ingest.is_midway:
                    run.settle(self.files_of(run.id))
                moved = run.store_findings(connection, writer)
                if run.id in self._settled:
                    supervisor.review(run, self.files_of(run.id), moved=moved)
                    run.store_findings(connection, writer)
                else:
                    self._unsettled = True
                run.save(writer, is_history=supervisor.is_history(run.id))

    def _follow_moves(self, files: list[FollowedFile]) -> None:
        """A run is moved in the store, so its old and new folders are then loaded again."""
        places = self._moves.follow(files)
        if not places:
            return
        for run_id in self.registry.unload(places):
            self._settled.discard(run_id)
            for path in self._files_by_run.pop(run_id, {}):
                self.files.pop(path, None)
                self.admission.discard(path)
                if path in self.sightings:
                    self.admission.add(path, self.sightings[path])
        self.admission.claims.add_places(places)

    def _index(self, ingest: Ingest) -> None:
        for run_id in ingest.absorbed:
            self._files_by_run.pop(run_id, None)
            self._supervisor.drop(run_id)
        for file in (*ingest.attached, *ingest.read_again):
            self._files_by_run.setdefault(file.run_id or 0, {})[file.path] = file
            self._unowned.pop(file.path, None)
        if self._supervisor.at_rest:  # a run that has gained files is to be concluded again
            self._settled -= {file.run_id for file in (*ingest.attached, *ingest.read_again)}
        self._backlog.add_all(list(ingest.read_again))
        self._unsettled |= self.registry.changed

    def _enqueue(self, items: list[Item]) -> None:
        items = [item for item in items if not self._is_past_retention(item)]
        for item in items:
            if isinstance(item, FollowedFile):
                self.files[item.path] = item
                item.is_new = item.source is None and item.seen.modified > self._supervisor.began
                if item.run_id is not None:
                    self._files_by_run.setdefault(item.run_id, {})[item.path] = item
        self._backlog.add_all(items)
        self._unsettled |= bool(items) or self.registry.changed

    def _is_past_retention(self, item: Item) -> bool:
        """Or a pruned run would come back at each start."""
        if self._retention_days is None:
            return False
        if isinstance(item, CheckpointSeen):
            modified = item.checkpoint.modified
        else:
            modified = None if item.source else item.seen.modified
        return modified is not None and time.time() - modified > self._retention_days * 86400

    def _read_backlog(self) -> None:
        item = self._backlog.take()
        if isinstance(item, CheckpointSeen):
            with self.transaction(None) as ingest:
                self._find_owner(ingest, item)
        elif self._read(item):
            self._backlog.put_back()
            return
        elif item.seen.size > HEAVY_BYTES:
            self._find_successors(item)
        self._backlog.done(item)
        self._unsettled = True

    def _find_successors(self, file: FollowedFile) -> None:
        """A big log is read last, so the launch that resumes it may be a run already."""
        resumed = self.registry.jobs.resumed()
        for job in [job for job in self.registry.jobs.beside(file.folder) if job in resumed]:
            if run := self.registry.runs.get(job.run_id):
                with self.transaction(run.place) as ingest:
                    ingest.merge_with_earlier_launch(job)

    def _read(self, file: FollowedFile) -> bool:
        """Whether more is waiting."""
        if self.files.get(file.path) is not file:
            return False  # Its run was unloaded while the file waited.
        run = self.registry.runs.get(file.run_id or 0)
        place = run.place if run else self.registry.home(file.path, file.folder)
        was_unowned = file.path in self._unowned
        more = self._reader.read(file, lambda: self.transaction(place), self.skips)
        if file.path in self._reader.replaced and run is not None and not run.job.pinned:
            self.notice(self._follower.look_above(file.path))
        if file.run_id is None and file.source is not None and not was_unowned:
            self._unowned[file.path] = file
            self._unsettled = self.registry.changed = True
        return more

    def _find_owner(self, ingest: Ingest, item: Item) -> None:
        if isinstance(item, FollowedFile):
            ingest.unowned_file(item)
        elif ingest.checkpoint(item) or item.checkpoint.status is CheckpointStatus.DELETED:
            self._unowned.pop(item.checkpoint.path or "", None)
        else:
            self._unowned[item.checkpoint.path or ""] = item

    def _settle(self) -> None:
        """With all that was there read, finds homes for the rest and brings runs up to date."""
        if self.registry.changed and self._unowned:
            self.registry.changed = False
            with self.transaction(None) as ingest:
                for item in list(self._unowned.values()):
                    if not (isinstance(item, FollowedFile) and item in self._backlog):
                        self._find_owner(ingest, item)
            return
        self.registry.changed = self._unsettled = False
        for run_id in sorted(self.registry.runs.keys() - self._settled):
            run, files = self.registry.runs[run_id], self.files_of(run_id)
            waits = self._backlog.is_heavy(run.job.folder, run.job.log_keys)
            if not waits and not any(file in self._backlog for file in files):
                self._settled.add(run_id)
                with self.transaction(run.place) as ingest:
                    ingest.touch(run).settle(files)
                    run.store_findings(ingest.connection, ingest.writer)
                    self._supervisor.catch_up(run, files)
                if not self._supervisor.at_rest:
                    self._supervisor.caught_up.add(run_id)
                self._unsettled = True
                return
