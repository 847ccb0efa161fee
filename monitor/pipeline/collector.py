"""Decides what is read next."""

import math
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import filterfalse

from monitor.grouping.job import Job
from monitor.model.errors import TrainmonError
from monitor.model.files import CheckpointSeen, FileGone, FileSeen, FileSkipped, Sighting
from monitor.model.run import Checkpoint, CheckpointStatus
from monitor.pipeline.admission import Admission
from monitor.pipeline.backlog import HEAVY_BYTES, Backlog, Item
from monitor.pipeline.claims import Claims
from monitor.pipeline.ended_runs import KEPT_IN_MEMORY, EndedRuns, to_unload
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.growth import Growth
from monitor.pipeline.ingest import Ingest
from monitor.pipeline.live_first import AT_ONCE, CROWD, LiveFirst
from monitor.pipeline.moves import Moves
from monitor.pipeline.ownership import Ownership
from monitor.pipeline.placement import Placement
from monitor.pipeline.reader import Reader
from monitor.pipeline.registry import RunRegistry
from monitor.pipeline.skips import Skips
from monitor.pipeline.supervisor import Supervisor
from monitor.pipeline.transactions import Transactions
from monitor.pipeline.watched_run import WatchedRun
from monitor.settings import Settings
from monitor.sources.follower import Follower
from monitor.store.engine.database import Database

GROWTH_SECONDS, SAVING_SECONDS = 0.01, 0.005
"""For this long, ordinary lines are read, or runs saved, with no look for a NaN elsewhere."""
GROWTH_SHARE = 0.1
"""The share of time that ordinary live lines get beside a backlog. They gather, and cost less."""
SLICE_SECONDS = 0.03
"""For this long, old checkpoints or rank logs are taken in with no look at live logs."""
GATHER_SECONDS = 0.05
"""A busy collector admits new files this often. A longer wait would share out leases unevenly."""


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
        self._database, self._supervisor = database, supervisor
        self._reader, self.skips = reader, Skips(aloud=not supervisor.at_rest)
        self._retention_days = None if supervisor.at_rest else settings.retention_days
        self.registry = RunRegistry(settings, ownership.place)
        self._placement = Placement(settings, self.registry)
        self.claims = Claims(database, ownership, self.registry, self.skips, follower)
        self.admission = Admission(
            follower,
            settings,
            self._placement,
            self.claims,
            self.skips,
            self._follow_moves,
            at_rest=supervisor.at_rest,
        )
        self.sightings: dict[str, FileSeen | CheckpointSeen] = {}
        self._follower = follower
        self._moves = Moves(database, follower, settings, ownership, self.sightings)
        self.files: dict[str, FollowedFile] = {}
        self._backlog, self._live = Backlog(), LiveFirst()
        self._ended, self._unload_at = EndedRuns(), 2 * KEPT_IN_MEMORY
        self.transactions = Transactions(
            database, ownership, supervisor, self.registry, self._placement, self._after_piece
        )
        self._growth = Growth(reader.with_unusual_lines)
        self._growth_seconds = GROWTH_SECONDS
        self._unowned: dict[str, Item] = {}
        self._must_settle = False
        self._gather_until = 0.0

    def notice(self, sightings: Iterable[Sighting]) -> None:
        changed, was_crowded = [], self._is_crowded()
        for seen in sightings:
            match seen:
                case FileSeen(path=path) if path in self.files:
                    file = self.files[path]
                    self.sightings[path] = file.seen = seen
                    file.is_gone = False
                    if not self._is_waiting(file):
                        self._growth.add(file)
                    if file.run_id not in self.registry.settled:
                        changed.append(seen)
                case FileSeen(path=path) | CheckpointSeen(checkpoint=Checkpoint(path=str(path))):
                    self.sightings[path] = seen
                    self._load_runs_near(path)
                    self.admission.add(path, seen)
                    if isinstance(seen, FileSeen):
                        changed.append(seen)
                case FileGone(path=path):
                    self._forget(path)
                    self._ended.file_is_gone(path)
                case FileSkipped():
                    self.skips.notice(seen)
        if self._is_crowded():
            changed = changed if was_crowded else self.admission.waiting_files()
            self._live.choose(changed)

    def unwatch(self, paths: Iterable[str]) -> None:
        """An ended run still comes back to memory if one of its files is watched again."""
        self.notice(self._follower.remove(paths))
        for path in filterfalse(self._follower.covers, [*self.sightings, *self.skips.by_path]):
            self._forget(path)
            if self._unowned.pop(path, None):
                self.files.pop(path, None)

    def _forget(self, path: str) -> None:
        self.sightings.pop(path, None)
        if path in self.files:
            self.files[path].is_gone = True
        self.admission.discard(path)
        self.skips.remove(path)

    def work(self, *, only_live: bool = False) -> bool:
        """Does a little, the files being written first. Returns whether there is more to do."""
        self.read_growth()
        self._save_runs(due_by=time.monotonic(), seconds=SAVING_SECONDS)
        if only_live:
            self._work_on_live_jobs()
            return bool(self._live)
        live, began = self._live, time.monotonic()
        if live.has_turn():
            self._work_on_live_jobs()
            live.lead += time.monotonic() - began
        else:
            had_work = self._work_on_old_files()
            seconds = time.monotonic() - began
            live.lead = max(0.0, live.lead - seconds) if had_work else 0.0
            self._growth_seconds = GROWTH_SHARE * seconds if self._backlog else GROWTH_SECONDS
        return bool(self.until_due() <= 0 or self._backlog or self.has_light_work())

    def _work_on_old_files(self) -> bool:
        """Returns whether there was anything to do."""
        if len(self.registry.settled) >= self._unload_at and not self._supervisor.at_rest:
            self._unload_ended_runs()
        elif self.admission and not self._lets_new_files_gather():
            self._enqueue(self.admission.work())
            self._gather_until = 0.0 if self.admission else time.monotonic() + GATHER_SECONDS
        elif self.registry.read_early and self._backlog.only_heavy():
            self._find_predecessors()
        elif self._must_settle and self._backlog.only_heavy():
            self._settle()
        elif self._backlog:
            self._work_on_backlog()
        else:
            return False
        return True

    def until_due(self) -> float:
        """Seconds until a file that has grown is to be read, or a run to be saved."""
        return min([self._growth.next_due(), *self.registry.unsaved.values()]) - time.monotonic()

    def has_light_work(self) -> bool:
        """Whether there is work other than new lines and big files."""
        is_reading = self._live or not self._backlog.only_heavy()
        return bool(is_reading or self.admission or self._must_settle or self.registry.read_early)

    def read_growth(self, urgent: Collection[int] = ()) -> None:
        """Reads for a moment, and all that has grown of the `urgent` runs."""
        for run_id, files in self._growth.take_due(self._growth_seconds, urgent):
            began = time.thread_time()
            with self._sharing(self._growth.save_delay()) if run_id else nullcontext():
                for file in self._reader.read_each(files, self._read_grown):
                    self._growth.add(file)
            if run_id:
                seconds = time.thread_time() - began
                self._growth.rest(run_id, self.registry.files_of(run_id), seconds)

    def save_all(self) -> None:
        self._save_runs(due_by=math.inf, seconds=math.inf)

    def _save_runs(self, *, due_by: float, seconds: float) -> None:
        until = time.monotonic() + seconds
        for run_id in [run_id for run_id, due in self.registry.unsaved.items() if due <= due_by]:
            with self.transactions.piece(self.registry.runs[run_id].place) as ingest:
                ingest.touch(self.registry.runs[run_id])
            if time.monotonic() > until:
                return

    def _read_grown(self, file: FollowedFile) -> bool:
        may_have_moved = file.path in self._reader.replaced and bool(self.admission)
        return may_have_moved or self._read(file)

    def has_new_files(self) -> bool:
        """Whether a few small files are still to be read. Big ones, or a crowd, do not count."""
        return not self._is_crowded() and bool(self.admission or not self._backlog.only_heavy())

    def is_up_to_date(self, run: WatchedRun) -> bool:
        files = self.registry.files_of(run.id)
        is_unread = self._growth.includes_any(files) or any(map(self._is_waiting, files))
        return run.id in self.registry.settled and not is_unread

    @contextmanager
    def _sharing(self, save_delay: float = 0.0) -> Iterator[None]:
        """A fault in a shared transaction could be any piece's, so then each gets its own."""
        is_isolated = self._reader.isolates_faults
        try:
            with nullcontext() if is_isolated else self.transactions.shared(save_delay):
                yield
        except Exception as error:
            if not isinstance(error, TrainmonError):
                self._reader.isolate_faults()
            raise

    def _follow_moves(self, files: list[FollowedFile]) -> None:
        """A run is moved in the store, so its old and new folders are then loaded again."""
        places = self._moves.follow(files)
        if not places:
            return
        moved = {run.id for run in self.registry.runs.values() if run.place in places}
        self.registry.places -= places
        for path in self._unload(moved, keep_names=False):
            self.admission.add(path, self.sightings[path])
        self.claims.add_places(places)

    def _unload(self, run_ids: set[int], *, keep_names: bool) -> list[str]:
        """Returns the paths of those of their files that still exist."""
        paths = self.registry.unload(run_ids, keep_names=keep_names)
        for path in paths:
            self.files.pop(path, None)
            self.admission.discard(path)
        return [path for path in paths if path in self.sightings]

    def _unload_ended_runs(self) -> None:
        saved = (run for run in self.registry.runs.values() if run.id not in self.registry.unsaved)
        runs = filter(self.is_up_to_date, saved)
        ended = to_unload((run, self.registry.files_of(run.id)) for run in runs)
        for run in ended:
            self._ended.add(run, files := self.registry.files_of(run.id))
            self._placement.forget(files)
            self._supervisor.drop(run.id)
        self._unload({run.id for run in ended}, keep_names=True)
        self._unload_at = len(self.registry.settled) + KEPT_IN_MEMORY

    def _load_runs_near(self, path: str) -> None:
        for run in self._ended.take_near(path):
            with self._database.read() as connection:
                self.registry.load(connection, run.place, run_id=run.run_id)
            for own in filter(self.sightings.__contains__, run.paths):
                self.admission.add(own, self.sightings[own])

    def _is_waiting(self, file: FollowedFile) -> bool:
        return file in self._backlog or file in self._live.backlog

    def _is_behind(self, limit: int, *, unadmitted: int = 0) -> bool:
        """Whether a daemon has more than `limit` files to read and runs to settle."""
        unsettled = len(self.registry.runs) - len(self.registry.settled)
        return not self._supervisor.at_rest and unadmitted + len(self._backlog) + unsettled > limit

    def _is_crowded(self) -> bool:
        return self._is_behind(CROWD, unadmitted=len(self.admission))

    def _lets_new_files_gather(self) -> bool:
        """A steady stream of new files must not keep the others from being read and judged."""
        has_work = self._must_settle or not self._backlog.only_heavy()
        return has_work and self._is_behind(AT_ONCE) and time.monotonic() < self._gather_until

    def _work_on_live_jobs(self) -> None:
        live = self._live
        if live.runs and live.backlog.only_heavy():
            run = self.registry.runs.get(live.runs.pop())
            if run is not None and run.id not in self.registry.settled:
                self._settle_run(run)
        elif paths := live.take_folders(self.sightings):
            self._enqueue(self.admission.admit_now(paths))
            for file in filter(None, map(self.files.get, paths)):
                self._backlog.done(file)
                live.backlog.add_all([file])
        elif live.backlog:
            self.registry.is_reading_early = True
            item = self._read_backlog(live.backlog)
            self.registry.is_reading_early = False
            if isinstance(item, FollowedFile) and item.run_id is not None:
                live.runs.add(item.run_id)

    def _find_predecessors(self) -> None:
        """The old logs are read, so a live job may now prove to go on from one of them."""
        early, self.registry.read_early = self.registry.read_early, set()
        self._merge_resumes(job for job in self.registry.jobs.resumed() if job.run_id in early)

    def _after_piece(self, ingest: Ingest) -> None:
        registry, joined = self.registry, [*ingest.attached, *ingest.read_again]
        for run_id in ingest.absorbed:
            self._supervisor.drop(run_id)
        for file in joined:
            registry.add_file(file)
            self._unowned.pop(file.path, None)
        if self._supervisor.at_rest:  # A run that has gained files is to be concluded again.
            registry.settled -= {file.run_id for file in joined}
        self._backlog.add_all(list(ingest.read_again))
        ingest.absorbed, ingest.attached, ingest.read_again = [], [], []
        self._must_settle |= registry.changed or not registry.settled.issuperset(ingest.touched)

    def _enqueue(self, items: list[Item]) -> None:
        items = [item for item in items if not self._is_past_retention(item)]
        for item in items:
            if isinstance(item, FollowedFile):
                self.files[item.path] = item
                item.is_new = item.source is None and item.seen.modified > self._supervisor.began
                self.registry.add_file(item)
        live = {i for i in items if isinstance(i, FollowedFile) and i.path in self._live.paths}
        self._live.backlog.add_all(list(live))
        self._backlog.add_all([i for i in items if isinstance(i, CheckpointSeen) or i not in live])
        self._supervisor.caught_up |= self.claims.inherited
        self._must_settle |= bool(items) or self.registry.changed

    def _is_past_retention(self, item: Item) -> bool:
        """Such files are not read, or a pruned run would come back at each start."""
        if self._retention_days is None:
            return False
        if isinstance(item, CheckpointSeen):
            modified = item.checkpoint.modified
        else:
            modified = None if item.source else item.seen.modified
        return modified is not None and time.time() - modified > self._retention_days * 86400

    def _work_on_backlog(self) -> None:
        backlog, until = self._backlog, time.thread_time() + SLICE_SECONDS
        series = backlog.next_series()
        with self._sharing() if series else nullcontext():
            self._read_backlog(backlog)
            while series and series == backlog.next_series() and time.thread_time() < until:
                self._read_backlog(backlog)

    def _read_backlog(self, backlog: Backlog) -> Item | None:
        """Reads one piece. Returns its file or checkpoint if that is all of it."""
        item = backlog.take()
        if isinstance(item, CheckpointSeen):
            with self.transactions.piece(None) as ingest:
                self._find_owner(ingest, item)
        elif (later := backlog.next_state_file(item)) and self._reader.is_repeated(item, later):
            self.files.pop(item.path, None)
            self.skips.add(item.path, "a later checkpoint repeats its history")
        elif item in backlog and self._read(item):
            backlog.put_back()
            return None
        elif item.seen.size > HEAVY_BYTES:
            # A big log is read last, so the launch that resumes it may be a run already.
            jobs = self.registry.jobs
            self._merge_resumes(job for job in jobs.beside(item.folder) if job in jobs.resumed())
        backlog.done(item)
        self._must_settle = True
        return item

    def _merge_resumes(self, jobs: Iterable[Job]) -> None:
        for job in sorted(jobs, key=lambda job: job.resume.position):
            if run := self.registry.runs.get(job.run_id):
                with self.transactions.piece(run.place) as ingest:
                    ingest.merge_with_earlier_launch(job)

    def _read(self, file: FollowedFile) -> bool:
        """Reads one piece, and returns whether more of the file is waiting."""
        if self.files.get(file.path) is not file:
            return False  # Its run was unloaded while the file waited.
        run = self.registry.runs.get(file.run_id or 0)
        place = run.place if run else self.registry.home(file.path, file.folder)
        was_unowned = file.path in self._unowned
        more = self._reader.read(file, lambda: self.transactions.piece(place), self.skips)
        if file.path in self._reader.replaced and run is not None and not run.job.pinned:
            self.notice(self._follower.look_above(file.path))
        if file.run_id is None and file.source is not None and not was_unowned:
            self._unowned[file.path] = file
            self._must_settle = self.registry.changed = True
        return more

    def _find_owner(self, ingest: Ingest, item: Item) -> None:
        if isinstance(item, FollowedFile):
            ingest.unowned_file(item)
        elif ingest.checkpoint(item) or item.checkpoint.status is CheckpointStatus.DELETED:
            self._unowned.pop(item.checkpoint.path or "", None)
            if item.checkpoint.status is CheckpointStatus.DELETED:
                self.sightings.pop(item.checkpoint.path or "", None)
        else:
            self._unowned[item.checkpoint.path or ""] = item

    def _settle(self) -> None:
        """With all that was there read, finds homes for the rest and brings runs up to date."""
        if self.registry.changed and self._unowned:
            self.registry.changed = False
            with self.transactions.piece(None) as ingest:
                for item in list(self._unowned.values()):
                    if not (isinstance(item, FollowedFile) and self._is_waiting(item)):
                        self._find_owner(ingest, item)
            return
        self.registry.changed = self._must_settle = False
        for run_id in sorted(self.registry.runs.keys() - self.registry.settled):
            run = self.registry.runs[run_id]
            waits = self._backlog.is_heavy(run.job.folder, run.job.log_keys)
            if not waits and self._settle_run(run):
                self._must_settle = True
                return
        self._live.paths.clear()

    def _settle_run(self, run: WatchedRun) -> bool:
        """Returns False if one of its files is still to be read."""
        files = self.registry.files_of(run.id)
        if any(map(self._is_waiting, files)):
            return False
        self.registry.settled.add(run.id)
        with self.transactions.piece(run.place) as ingest:
            ingest.touch(run).settle(files)
            run.store_findings(ingest.connection, ingest.writer)
            self._supervisor.catch_up(run, files)
        if not self._supervisor.at_rest:
            self._supervisor.caught_up.add(run.id)
        return True
