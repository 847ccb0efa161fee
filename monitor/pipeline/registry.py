"""The runs in memory."""

from collections.abc import Callable
from posixpath import basename, dirname

from sqlalchemy import Connection

from monitor.grouping.job import Job
from monitor.grouping.job_index import JobIndex
from monitor.model.stored import Place, Source
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.watched_run import End, WatchedRun
from monitor.settings import Settings
from monitor.store.runs import recall
from monitor.store.runs.writer import Writer


class RunRegistry:
    def __init__(self, settings: Settings, place_of: Callable[[str], Place]) -> None:
        self._settings, self._place_of = settings, place_of
        self.runs: dict[int, WatchedRun] = {}
        self.sources: dict[str, Source] = {}
        self.places: set[Place] = set()
        self.jobs = JobIndex()
        self.pinned: dict[str, WatchedRun] = {}
        """The runs whose files the user listed, by their names."""
        self.changed = False
        """A job or one of its folders is new, so what nobody owned may have an owner now."""
        self.is_reading_early = False
        self.read_early: set[int] = set()
        """The runs that live files made while older files still waited."""
        self.settled: set[int] = set()
        """The runs that have been read up to date, and judged."""
        self.unsaved: dict[int, float] = {}
        """The runs that are ahead of the store, with the monotonic time at which to save each."""
        self._files: dict[int, dict[str, FollowedFile]] = {}
        self._names: set[str] = set()

    def add_file(self, file: FollowedFile) -> None:
        if file.run_id is not None:
            self._files.setdefault(file.run_id, {})[file.path] = file

    def files_of(self, run_id: int) -> list[FollowedFile]:
        return [file for file in self._files.get(run_id, {}).values() if file.run_id == run_id]

    def load(
        self, connection: Connection, *places: Place, run_id: int | None = None
    ) -> list[Source]:
        """Loads the places' runs that are not in memory, or just that one."""
        self.places.update(places)
        for saved in recall.saved_runs(connection, *places, run_id=run_id):
            if saved.id not in self.runs:
                tuning = self._settings.tuning_for(saved.name)
                self._add(WatchedRun.restore(connection, saved, tuning))
        sources = [s for s in recall.sources(connection, *places) if run_id in (None, s.run_id)]
        # Of two rows for one path the later counts, and a file that is being read keeps its own.
        for source in reversed(sources):
            self.sources.setdefault(source.path, source)
        return sources

    def unload(self, run_ids: set[int], *, keep_names: bool) -> list[str]:
        """The runs stay in the store, and can be loaded again. Returns their files' paths."""
        paths = [path for run_id in run_ids for path in self._files.get(run_id, ())]
        for run in [self.runs[run_id] for run_id in run_ids]:
            self.drop(run)
            if keep_names:
                self._names.add(run.state.name)
        self.sources = {path: s for path, s in self.sources.items() if s.run_id not in run_ids}
        return paths

    def home(self, path: str, folder: str) -> Place:
        """Where a run that began with this file would live."""
        named = self._settings.named_run(path)
        return self._place_of(named.folder if named else folder)

    def create(self, writer: Writer, job: Job, name: str) -> WatchedRun:
        if not job.pinned:
            name = self._unused(name, job.folder)
        place = self._place_of(job.folder)
        job.run_id = writer.add_run(place, job.stored_key(name), name, self._settings.host_name)
        run = WatchedRun.new(place, job, name, self._settings.tuning_for(name))
        self._add(run)
        if self.is_reading_early:
            self.read_early.add(run.id)
        return run

    def update(self, job: Job) -> None:
        """Call it when more is known of the job."""
        self.jobs.add(job)
        self.changed = True

    def has_stopped(self, job: Job) -> bool:
        run = self.runs[job.run_id]
        attempt, files = run.state.attempt, run.state.files.values()
        # The errors in a `.err` are placed only once all that was there has been read.
        has_error = any(f.undated_errors and f.current.number == attempt.number for f in files)
        is_gone = run.end is End.JOB_GONE
        return bool(attempt.failure or attempt.stopped_early or has_error or is_gone)

    def has_ended(self, job: Job) -> bool:
        return self.runs[job.run_id].state.attempt.finished or self.has_stopped(job)

    def rename(self, run: WatchedRun, name: str, *, even_if_taken: bool = False) -> None:
        if name != run.state.name and (even_if_taken or name not in self._names):
            self._names.discard(run.state.name)
            run.state.name = name = self._unused(name, run.job.folder)
            self._names.add(name)
            tuning = self._settings.tuning_for(name)
            run.next_tuning = None if tuning == run.tuning else tuning

    def drop(self, run: WatchedRun) -> None:
        del self.runs[run.id]
        self.settled.discard(run.id)
        self.unsaved.pop(run.id, None)
        self._files.pop(run.id, None)
        if run.job.pinned:
            del self.pinned[run.state.name]
        self.jobs.remove(run.job)
        self._names.discard(run.state.name)

    def _unused(self, name: str, folder: str) -> str:
        parent = basename(dirname(folder))
        longer = [name, f"{parent}/{name}"] if parent else [name]
        numbered = (f"{name}-{number}" for number in range(2, len(self._names) + 3))
        return next(
            each for names in (longer, numbered) for each in names if each not in self._names
        )

    def _add(self, run: WatchedRun) -> None:
        self.runs[run.id] = run
        self._names.add(run.state.name)
        self.update(run.job)
        if run.job.pinned:
            self.pinned[run.state.name] = run
