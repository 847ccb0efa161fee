"""The runs in memory, and which of them each file and checkpoint belongs to."""

from collections.abc import Callable, Sequence
from posixpath import dirname

from sqlalchemy import Connection

from monitor.model.events import Event, Launch, Progress, Reading
from monitor.model.files import CheckpointSeen, FileKind
from monitor.model.stored import Place, Source
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.watched_run import WatchedRun
from monitor.settings import NamedRun, Settings
from monitor.store import recall
from monitor.store.writer import Writer
from monitor.tracking import layout
from monitor.tracking.grouping import MAX_OUTPUTS, Artifact, Grouping, Job, Sort, output_folders
from monitor.tracking.likeness import Likeness


class Roster:
    def __init__(self, settings: Settings, place_of: Callable[[str], Place]) -> None:
        self._settings, self.place_of = settings, place_of
        self.runs: dict[int, WatchedRun] = {}
        self.sources: dict[str, Source] = {}
        self.places: set[Place] = set()
        self.grouping = Grouping()
        self.changed = False
        """A job or one of its folders is new, so what nobody owned may have an owner now."""
        self._log_keys: dict[str, set[str]] = {}
        self._pinned: dict[str, WatchedRun] = {}
        self._names: set[str] = set()

    def load(self, connection: Connection, place: Place) -> list[Source]:
        self.places.add(place)
        for saved in recall.saved_runs(connection, place):
            name = saved.summary.name if saved.summary else saved.key
            self._enlist(WatchedRun.restore(connection, saved, self._settings.tuning_for(name)))
        sources = recall.sources(connection, place)
        self.sources.update((source.path, source) for source in sources)
        return sources

    def expect(self, file: FollowedFile) -> None:
        """Takes note of a file before any is read, so that its neighbours are known."""
        if file.kind is FileKind.LOG:
            if not layout.is_copy(file.key):
                self._log_keys.setdefault(file.folder, set()).add(file.key)
        else:
            self.grouping.expect(file.folder, _sort_by_name(file))

    def home(self, path: str, folder: str) -> Place:
        """Where a run founded by this path would live."""
        named = self._settings.named_run(path)
        return self.place_of(named.folder if named else folder)

    def owner(
        self, writer: Writer, file: FollowedFile, events: Sequence[Event]
    ) -> WatchedRun | None:
        """Finds or founds the run of a file that has none. With no events, it only finds."""
        named = self._settings.named_run(file.path)
        if named is not None:
            return self._pinned_run(writer, named)
        if file.kind is FileKind.LOG:
            job = self.grouping.owner_of_log(file.folder, file.key)
            if job is None and events and not self._is_aside(file, events):
                return self.found_by_log(writer, file)
            return self.runs[job.run_id] if job else None
        if not events:
            return None
        artifact = _artifact(file, events)
        return self._owner_of_artifact(writer, artifact, file.seen.root, file)

    def owner_of_checkpoint(self, writer: Writer, seen: CheckpointSeen) -> WatchedRun | None:
        path = seen.checkpoint.path or seen.root
        named = self._settings.named_run(path)
        if named is not None:
            return self._pinned_run(writer, named)
        artifact = Artifact(layout.job_folder(path, seen.root, None), Sort.STATE)
        return self._owner_of_artifact(writer, artifact, seen.root, None)

    def found_by_log(self, writer: Writer, file: FollowedFile) -> WatchedRun:
        others = self._log_keys.get(file.folder, set()) - {file.key}
        crowded = any(map(layout.is_bland, others)) if layout.is_bland(file.key) else bool(others)
        name = layout.run_name(file.folder, file.seen.root, file.path, file.key, crowded=crowded)
        return self._found(writer, Job(0, file.folder, [file.key]), name)

    def deserves_a_run(self, file: FollowedFile) -> bool:
        """Whether a log that says nothing we know is a job: starting, or in an unknown format."""
        if file.seen.named or layout.scheduler_id(file.path):
            return True
        around = self.grouping.jobs_around(file.folder)
        consoles = [job for job in around if job.keys and job.spoke]
        is_sweep = len([job for job in around if not job.keys]) > 1
        return not consoles and not is_sweep and (layout.named_as_log(file.path) or not around)

    def is_own_launch(self, file: FollowedFile) -> bool:
        named = self._settings.named_run(file.path)
        is_distinct = file.kind is FileKind.LOG and not layout.is_bland(file.key)
        is_listed = is_distinct and named is not None and named.logs_are_launches
        return is_listed or layout.is_a_later_try(file.path)

    def learn(self, run: WatchedRun, file: FollowedFile, events: Sequence[Event]) -> bool:
        """Notes what these events show of the job's identity. Whether that was news."""
        job, source_id = run.job, file.source.id if file.source else 0
        news = bool(events) and not job.spoke
        job.spoke |= news
        if file.kind is FileKind.LOG:
            job.written = max(job.written, file.seen.modified)
            if file.key not in job.keys:
                job.keys.append(file.key)
                news = True
            for folder in output_folders(events):
                if folder not in job.outputs and len(job.outputs) < MAX_OUTPUTS:
                    job.outputs.append(folder)
                    news = True
        news |= job.likeness.absorb(source_id, events)
        if news:
            self.grouping.add(job)
            self.changed = True
        return news

    def resumed_run(self, run: WatchedRun, events: Sequence[Event]) -> WatchedRun | None:
        """The older run, if this one turns out to be a resume of it in a new log."""
        if run.job.pinned or not run.job.keys or any(a.trained for a in run.state.attempts):
            return None
        launches = [event for event in events if isinstance(event, Launch)]
        if not any(launch.resumed_from for launch in launches):
            return None
        job = self.grouping.resumed_job(run.job, launches)
        return self.runs[job.run_id] if job else None

    def pass_on_name(self, absorbed: WatchedRun, survivor: WatchedRun) -> None:
        """The survivor may have got a longer name only because the other had the short one."""
        if survivor.state.name.endswith(f"/{absorbed.state.name}"):
            survivor.state.name, survivor.tuning = absorbed.state.name, absorbed.tuning
            self._names.add(absorbed.state.name)

    def drop(self, run: WatchedRun) -> None:
        del self.runs[run.id]
        self.grouping.remove(run.job)
        self._names.discard(run.state.name)

    def _is_aside(self, file: FollowedFile, events: Sequence[Event]) -> bool:
        """The log of a chore beside a job, such as `pip.log`."""
        if not layout.is_a_chore(file.key) or any(isinstance(event, Reading) for event in events):
            return False
        return not self.deserves_a_run(file)

    def _owner_of_artifact(
        self, writer: Writer, artifact: Artifact, root: str, file: FollowedFile | None
    ) -> WatchedRun | None:
        job = self.grouping.owner_of_artifact(artifact)
        if job is not None:
            run = self.runs[job.run_id]
        elif file is not None and (artifact.sort is not Sort.CONFIG or file.seen.named):
            name = layout.run_name(artifact.folder, root, file.path, artifact.key, crowded=True)
            run = self._found(writer, Job(0, artifact.folder, [], artifact), name)
        elif self._is_all_there_is(artifact, root):
            name = layout.run_name(artifact.folder, root, None, artifact.key, crowded=False)
            run = self._found(writer, Job(0, artifact.folder, [], artifact), name)
        else:
            return None
        shelf = (artifact.folder, artifact.key)
        shared = len(self.grouping.jobs_at(artifact.folder)) > 1 and artifact.key == layout.SHARED
        if artifact.sort is not Sort.CONFIG and shelf not in run.job.shelves and not shared:
            run.job.shelves.append(shelf)
            self.grouping.add(run.job)
            self.changed = True
        return run

    def _is_all_there_is(self, artifact: Artifact, root: str) -> bool:
        """A config or a checkpoint alone is a run only where there is no job to be part of."""
        if self.grouping.jobs_around(artifact.folder):
            return False
        founders = [job.founder for job in self.grouping.jobs_around(root)]
        return all(founder is not None and founder.sort is artifact.sort for founder in founders)

    def _pinned_run(self, writer: Writer, named: NamedRun) -> WatchedRun:
        known = self._pinned.get(named.name)
        return known or self._found(writer, Job(0, named.folder, [], pinned=True), named.name)

    def _found(self, writer: Writer, job: Job, name: str) -> WatchedRun:
        if not job.pinned:
            name = self._unused(name, job.folder)
        place = self.place_of(job.folder)
        job.run_id = writer.add_run(place, job.key(name), name, self._settings.host_name)
        run = WatchedRun.new(place, job, name, self._settings.tuning_for(name))
        self._enlist(run)
        return run

    def _unused(self, name: str, folder: str) -> str:
        parents = [part for part in dirname(folder).split("/") if part]
        longer = [name, *(f"{parent}/{name}" for parent in parents[-1:])]
        numbered = (f"{name}-{number}" for number in range(2, len(self._names) + 3))
        return next(
            each for names in (longer, numbered) for each in names if each not in self._names
        )

    def _enlist(self, run: WatchedRun) -> None:
        self.runs[run.id] = run
        self.grouping.add(run.job)
        self._names.add(run.state.name)
        self.changed = True
        if run.job.pinned:
            self._pinned[run.state.name] = run


def _sort_by_name(file: FollowedFile) -> Sort:
    if file.kind is not FileKind.DOCUMENT:
        return Sort.SERIES
    return Sort.STATE if file.key == layout.STATE_KEY else Sort.CONFIG


def _artifact(file: FollowedFile, events: Sequence[Event]) -> Artifact:
    sort, key = Sort.SERIES, file.key
    if file.kind is FileKind.DOCUMENT:
        has_steps = any(isinstance(event, Reading | Progress) for event in events)
        sort = Sort.STATE if has_steps else Sort.CONFIG
        key = layout.SHARED if key == layout.STATE_KEY else key
    return Artifact(file.folder, sort, key, Likeness.of(events), output_folders(events))
