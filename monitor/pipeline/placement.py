"""Gives each file and checkpoint its run, and founds one where none fits."""

from collections import defaultdict
from collections.abc import Sequence
from posixpath import dirname

from monitor.grouping import layout, owners
from monitor.grouping.job import Artifact, Job, Sort, output_folders
from monitor.grouping.layout import SHARED, STATE_KEY
from monitor.grouping.loss_fingerprint import LossFingerprint
from monitor.model.events import Batch, Event, Progress
from monitor.model.files import CheckpointSeen, FileKind
from monitor.model.run import CheckpointStatus
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.registry import RunRegistry
from monitor.pipeline.watched_run import WatchedRun
from monitor.settings import NamedRun, Settings
from monitor.store.writer import Writer


class Placement:
    def __init__(self, settings: Settings, registry: RunRegistry) -> None:
        self._settings, self._registry, self._jobs = settings, registry, registry.jobs
        self._neighbours: defaultdict[str, set[tuple[str, int | None]]] = defaultdict(set)
        """By folder, the key and rank of each file that may found a run there."""

    def expect(self, file: FollowedFile) -> None:
        """Takes note of a file before any is read, so that its neighbours are known."""
        self._jobs.expect(file.folder, _key_of(file), file.rank, _sort_by_name(file))
        if file.kind is FileKind.LOG or layout.is_dated(file.key):
            self._neighbours[file.folder].add((file.key, file.rank))

    def expect_checkpoint(self, seen: CheckpointSeen) -> str:
        """Its job folder."""
        artifact = _checkpoint_artifact(seen)
        self._jobs.expect(artifact.folder, artifact.key, artifact.rank, artifact.sort)
        return artifact.folder

    def owner(
        self, writer: Writer, file: FollowedFile, events: Sequence[Event]
    ) -> WatchedRun | None:
        """Finds or founds the run of a file that has none. With no events, it only finds."""
        named = self._settings.named_run(file.path)
        if named is not None:
            return self._pinned_run(writer, named)
        if file.kind is FileKind.LOG:
            job = owners.owner_of_log(self._jobs, file.folder, file.key, file.rank)
            if job is None and events and not self._is_aside(file, events):
                return self._found_by_log(writer, file)
            return self._registry.runs[job.run_id] if job else None
        if not events:
            return None
        return self._owner_of_artifact(writer, _artifact(file, events), file.seen.root, file)

    def owner_of_quiet_log(self, writer: Writer, file: FollowedFile) -> WatchedRun | None:
        """A log that has said nothing we know joins its job's run, or stands for a job itself."""
        run = self.owner(writer, file, ())
        if run is None and self._deserves_a_run(file):
            return self._found_by_log(writer, file)
        return run

    def owner_of_checkpoint(self, writer: Writer, seen: CheckpointSeen) -> WatchedRun | None:
        named = self._settings.named_run(seen.checkpoint.path or seen.root)
        if named is not None:
            return self._pinned_run(writer, named)
        artifact, checkpoint = _checkpoint_artifact(seen), seen.checkpoint
        if checkpoint.status is not CheckpointStatus.DELETED:
            return self._owner_of_artifact(writer, artifact, seen.root, None)
        # It may be gone from here because its run has moved.
        job = owners.owner_of_artifact(self._jobs, artifact)
        run = self._registry.runs[job.run_id] if job else None
        known = run.state.checkpoints.get(checkpoint.name) if run else None
        return run if known and known.path in (None, checkpoint.path) else None

    def is_own_launch(self, file: FollowedFile) -> bool:
        named = self._settings.named_run(file.path)
        is_distinct = file.kind is FileKind.LOG and not layout.is_bland(file.key)
        is_listed = is_distinct and named is not None and named.logs_are_launches
        return is_listed or layout.is_a_later_try(file.path)

    def rename_merged(
        self, run: WatchedRun, files: Sequence[FollowedFile], absorbed: WatchedRun
    ) -> None:
        """Its name may have been chosen only to tell it from the run that it absorbed."""
        jobs = [job for job in (run.job, absorbed.job) if job is run.job or job.keys]
        # The folder that a job keeps its own log in says more than a scheduler's number.
        job = max(jobs, key=lambda each: len(each.folder))
        founder = next((f for f in files if (f.folder, f.key) == (job.folder, job.first_key)), None)
        if founder is not None:
            crowded = self._is_crowded(founder, {file.key for file in files})
            name = self._name(founder, crowded=crowded)
            if name == absorbed.state.name or not crowded:
                self._registry.rename(run, name)

    def _name(self, file: FollowedFile, *, crowded: bool) -> str:
        path = file.path
        if file.rank is not None and not self._has_telling_rank(file):
            path = layout.without_rank(path)
        return layout.run_name(file.folder, file.seen.root, path, _key_of(file), crowded=crowded)

    def _has_telling_rank(self, file: FollowedFile) -> bool:
        return self._jobs.telling_rank(file.folder, _key_of(file), file.rank) is not None

    def _is_crowded(self, file: FollowedFile, own_keys: set[str]) -> bool:
        """Another job in the folder has as good a claim to the folder's name."""
        if file.kind is not FileKind.LOG and not layout.is_dated(file.key):
            return True  # a table's name always says more, unless it is a plain one
        neighbours = self._neighbours[file.folder]
        if self._has_telling_rank(file) and sum(key == file.key for key, _ in neighbours) > 1:
            return True
        others = {key for key, _ in neighbours} - own_keys
        if layout.is_dated(file.key) or file.key.startswith("copy "):
            return any(key.split(" ")[0] == file.key.split(" ")[0] for key in others)
        logs = [key for key in others if not layout.is_copy(key) and not layout.is_dated(key)]
        return any(map(layout.is_bland, logs)) if layout.is_bland(file.key) else bool(logs)

    def _found_by_log(self, writer: Writer, file: FollowedFile) -> WatchedRun:
        job = Job(0, file.folder, [file.key], rank=file.rank)
        name = self._name(file, crowded=self._is_crowded(file, {file.key}))
        return self._registry.create(writer, job, name)

    def _deserves_a_run(self, file: FollowedFile) -> bool:
        """Whether a log that says nothing we know is a job: starting, or in an unknown format."""
        if file.seen.named or layout.scheduler_id(file.path):
            return True
        around = self._jobs.around(file.folder)
        consoles = [job for job in around if job.keys and job.spoke]
        is_sweep = len([job for job in around if not job.keys]) > 1
        return not consoles and not is_sweep and (layout.named_as_log(file.path) or not around)

    def _is_aside(self, file: FollowedFile, events: Sequence[Event]) -> bool:
        """The log of a chore beside a job, such as `pip.log`."""
        if not layout.is_a_chore(file.key) or any(isinstance(event, Batch) for event in events):
            return False
        return not self._deserves_a_run(file)

    def _owner_of_artifact(
        self, writer: Writer, artifact: Artifact, root: str, file: FollowedFile | None
    ) -> WatchedRun | None:
        job = owners.owner_of_artifact(self._jobs, artifact)
        job = job or self._found_by_artifact(writer, artifact, root, file)
        if job is None:
            return None
        shelf = owners.shelf_of(self._jobs, artifact)
        shared = len(self._jobs.at(artifact.folder)) > 1 and shelf[1] == SHARED
        if artifact.sort is not Sort.CONFIG and shelf not in job.shelves and not shared:
            job.shelves.append(shelf)
            job.stands_in_for = None
            self._registry.update(job)
        return self._registry.runs[job.run_id]

    def _found_by_artifact(
        self, writer: Writer, artifact: Artifact, root: str, file: FollowedFile | None
    ) -> Job | None:
        job = Job(0, artifact.folder, [], artifact, rank=artifact.rank)
        if file is not None and (artifact.sort is not Sort.CONFIG or file.seen.named):
            is_plain = artifact.key == SHARED and artifact.rank is None
            name = self._name(file, crowded=not is_plain and self._is_crowded(file, {file.key}))
        elif self._is_all_there_is(artifact, root):
            job.stands_in_for = root if artifact.sort is Sort.CONFIG else None
            name = layout.run_name(artifact.folder, root, None, SHARED, crowded=False)
        else:
            return None
        return self._registry.create(writer, job, name).job

    def _is_all_there_is(self, artifact: Artifact, root: str) -> bool:
        """A config or a checkpoint alone is a run only where there is no job to be part of."""
        if self._jobs.around(artifact.folder):
            return False
        founders = [job.founder for job in self._jobs.around(root)]
        return all(founder is not None and founder.sort is artifact.sort for founder in founders)

    def _pinned_run(self, writer: Writer, named: NamedRun) -> WatchedRun:
        known = self._registry.pinned.get(named.name)
        job = Job(0, named.folder, [], pinned=True)
        return known or self._registry.create(writer, job, named.name)


def _key_of(file: FollowedFile) -> str:
    return SHARED if file.kind is FileKind.DOCUMENT and file.key == STATE_KEY else file.key


def _sort_by_name(file: FollowedFile) -> Sort | None:
    if file.kind is FileKind.DOCUMENT:
        return Sort.STATE if file.key == STATE_KEY else Sort.CONFIG
    return None if file.kind is FileKind.LOG else Sort.SERIES


def _artifact(file: FollowedFile, events: Sequence[Event]) -> Artifact:
    sort, key, outputs = Sort.SERIES, _key_of(file), output_folders(events)
    if file.kind is FileKind.DOCUMENT:
        has_steps = any(isinstance(event, Batch | Progress) for event in events)
        sort = Sort.STATE if has_steps else Sort.CONFIG
    elif outputs and layout.is_dated(key):
        key = SHARED  # the Trainer's `runs/` lies in the output folder of one job
    return Artifact(file.folder, sort, key, LossFingerprint.of(events), outputs, file.rank)


def _checkpoint_artifact(seen: CheckpointSeen) -> Artifact:
    path = seen.checkpoint.path or seen.root
    folder = layout.job_folder(path, seen.root, None)
    return Artifact(folder, Sort.STATE, rank=layout.rank_in(dirname(path), folder))
