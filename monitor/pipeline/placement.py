"""Gives each file and checkpoint its run, and makes a new run where none fits."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from posixpath import dirname

from monitor.grouping import file_names, layout, owners, run_names
from monitor.grouping.job import Artifact, ArtifactKind, Job, output_folders
from monitor.grouping.layout import NO_KEY, STATE_KEY
from monitor.grouping.loss_fingerprint import LossFingerprint
from monitor.model.events import Batch, Event, Progress
from monitor.model.files import CheckpointSeen, FileKind
from monitor.model.run import CheckpointStatus
from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.registry import RunRegistry
from monitor.pipeline.watched_run import WatchedRun
from monitor.settings import NamedRun, Settings
from monitor.store.runs.writer import Writer


class Placement:
    def __init__(self, settings: Settings, registry: RunRegistry) -> None:
        self._settings, self._registry, self._jobs = settings, registry, registry.jobs
        self._neighbours: defaultdict[str, dict[str, set[int | None]]] = defaultdict(dict)
        """By folder and key, the ranks of the files that may each make a run there."""
        self._event_writers: set[tuple[str, str]] = set()

    def expect(self, file: FollowedFile) -> None:
        """Takes note of a file before any is read, so that its neighbours are known."""
        if file.kind is FileKind.EVENTS and (process := layout.event_writer(file.path)):
            # `add_scalars` gives each of its curves a subfolder, beside the writer's own file.
            if (dirname(file.folder), process) in self._event_writers:
                file.folder = dirname(file.folder)
            self._event_writers.add((dirname(file.path), process))
        self._jobs.expect(file.folder, _key_of(file), file.rank, _kind_by_name(file))
        if file.kind is FileKind.LOG or layout.is_dated(file.key):
            self._neighbours[file.folder].setdefault(file.key, set()).add(file.rank)

    def forget(self, files: Sequence[FollowedFile]) -> None:
        """Takes an ended run's files. With no other neighbour, they come back for any newcomer."""
        for folder in {file.folder for file in files}:
            own, there = {(f.key, f.rank) for f in files}, self._neighbours.get(folder, {})
            if all((key, rank) in own for key, ranks in there.items() for rank in ranks):
                for key in self._neighbours.pop(folder, ()):
                    self._jobs.forget(folder, key)

    def expect_checkpoint(self, seen: CheckpointSeen) -> str:
        """Returns its job folder."""
        artifact = _checkpoint_artifact(seen)
        self._jobs.expect(artifact.folder, artifact.key, artifact.rank, artifact.kind)
        return artifact.folder

    def owner(
        self, writer: Writer, file: FollowedFile, events: Sequence[Event]
    ) -> WatchedRun | None:
        """Finds or makes the run of a file that has none. With no events, it only finds."""
        if named := self._settings.named_run(file.path):
            return self._pinned_run(writer, named)
        if file.kind is FileKind.LOG:
            job = owners.owner_of_log(self._jobs, file.folder, file.key, file.rank)
            run = self._run(job and (self.next_writer_of_log(job, file) or job))
            if run and len(run.state.attempts) == 1 and self._copies_another(run.job, file, events):
                run = None
            if run is None and events and not self._is_a_chore(file, events):
                return self._new_run_of_log(writer, file)
            return run
        if not events:
            return None
        return self._owner_of_artifact(writer, _artifact(file, events), file.seen.root, file)

    def next_writer_of_log(self, job: Job, file: FollowedFile) -> Job | None:
        has_ended = self._registry.has_ended
        return owners.next_writer_of_log(self._jobs, job, file.folder, file.key, has_ended)

    def owner_of_quiet_log(self, writer: Writer, file: FollowedFile) -> WatchedRun | None:
        """A log in which nothing is understood joins its job's run, or stands for a job itself."""
        run = self.owner(writer, file, ())
        if run is None and self._deserves_a_run(file):
            return self._new_run_of_log(writer, file)
        return run

    def owner_of_checkpoint(self, writer: Writer, seen: CheckpointSeen) -> WatchedRun | None:
        artifact, checkpoint = _checkpoint_artifact(seen), seen.checkpoint
        if named := self._settings.named_run(checkpoint.path or seen.root):
            return self._pinned_run(writer, named)
        if checkpoint.status is not CheckpointStatus.DELETED:
            return self._owner_of_artifact(writer, artifact, seen.root, None)
        # It may be gone from here because its run has moved.
        run = self._run(self._find_owner(artifact))
        known = run.state.checkpoints.get(checkpoint.name) if run else None
        return run if known and known.path in (None, checkpoint.path) else None

    def is_own_launch(self, file: FollowedFile) -> bool:
        named = self._settings.named_run(file.path)
        is_distinct = file.kind is FileKind.LOG and not layout.is_generic(file.key)
        is_listed = is_distinct and named is not None and named.logs_are_launches
        return is_listed or layout.is_a_later_try(file.path)

    def rename_merged(
        self, writer: Writer, run: WatchedRun, files: Sequence[FollowedFile], absorbed: WatchedRun
    ) -> None:
        """The run's name may have been chosen only to tell it from the run that it absorbed."""
        old_names = {run.state.name, absorbed.state.name}
        jobs = [run.job, absorbed.job] if absorbed.job.log_keys else [run.job]
        # The folder that a job keeps its own log in says more than a scheduler's number.
        job = max(jobs, key=lambda each: len(each.folder))
        first = next((f for f in files if (f.folder, f.key) == (job.folder, job.first_key)), None)
        if first is not None:
            crowded = self._is_crowded(first, {file.key for file in files})
            name = self._name(first, crowded=crowded)
            is_numbered = run_names.of_chain(name, run.job, first.seen.root) != name
            is_a_chain = len(run.state.attempts) > 1 and is_numbered
            if (name == absorbed.state.name or not crowded) and not is_a_chain:
                self._registry.rename(run, name)
        if files and len(run.state.attempts) > 1:
            name = run_names.of_chain(run.state.name, run.job, files[0].seen.root)
            self._registry.rename(run, name, even_if_taken=True)
        for name in old_names:
            writer.follow_rename(name, run.state.name)

    def _copies_another(self, job: Job, file: FollowedFile, events: Sequence[Event]) -> bool:
        """The next job's own log may be too quiet so far to have made a run."""
        others = (key for key in self._neighbours[file.folder] if key not in job.log_keys)
        has_successor = self._registry.has_ended(job) and not all(map(layout.is_copy, others))
        written = file.seen.modified
        return owners.copies_another(job, file.key, events, written, has_successor=has_successor)

    def _run(self, job: Job | None) -> WatchedRun | None:
        return self._registry.runs[job.run_id] if job else None

    def _name(self, file: FollowedFile, *, crowded: bool) -> str:
        path = file.path
        if file.rank is not None and not self._has_sweep_rank(file):
            path = layout.without_rank(path)
        return run_names.of_file(path, _key_of(file), file.folder, file.seen.root, crowded=crowded)

    def _has_sweep_rank(self, file: FollowedFile) -> bool:
        return self._jobs.sweep_rank(file.folder, _key_of(file), file.rank) is not None

    def _is_crowded(self, file: FollowedFile, own_keys: set[str]) -> bool:
        if file.kind is not FileKind.LOG and not layout.is_dated(file.key):
            return True  # A table's name says more than its folder's, unless it is a plain one.
        neighbours = self._neighbours[file.folder]
        if self._has_sweep_rank(file) and len(neighbours.get(file.key, ())) > 1:
            return True
        return run_names.is_crowded(file.key, (key for key in neighbours if key not in own_keys))

    def _new_run_of_log(self, writer: Writer, file: FollowedFile) -> WatchedRun:
        job = Job(0, file.folder, [file.key], rank=file.rank)
        name = self._name(file, crowded=self._is_crowded(file, {file.key}))
        return self._registry.create(writer, job, name)

    def _deserves_a_run(self, file: FollowedFile) -> bool:
        """Whether a quiet log is a job that is starting, or that prints in an unknown format."""
        if file.seen.named or layout.scheduler_id(file.path):
            return file.seen.named or not layout.is_launchers_log(file.path)
        if any(job.log_keys and job.has_events for job in self._jobs.around(file.folder)):
            return False
        around = set(self._jobs.around(file.folder))
        is_sweep = len(list(islice((job for job in around if not job.log_keys), 2))) > 1
        return not is_sweep and (layout.named_as_log(file.path) or not around)

    def _is_a_chore(self, file: FollowedFile, events: Sequence[Event]) -> bool:
        """`pip.log` beside a job is no run, even if it holds an error."""
        if not file_names.is_a_chore(file.key) or any(isinstance(e, Batch) for e in events):
            return False
        return not self._deserves_a_run(file)

    def _find_owner(self, artifact: Artifact) -> Job | None:
        job = owners.owner_of_artifact(self._jobs, artifact)
        if job is None or artifact.kind is ArtifactKind.CONFIG:
            return job
        return owners.writer_after(self._jobs, job, artifact, self._registry.has_stopped)

    def _owner_of_artifact(
        self, writer: Writer, artifact: Artifact, root: str, file: FollowedFile | None
    ) -> WatchedRun | None:
        job = self._find_owner(artifact) or self._new_job_of_artifact(writer, artifact, root, file)
        if job is None:
            return None
        if artifact.writer and artifact.writer not in job.event_writers:
            job.event_writers.append(artifact.writer)
            self._registry.update(job)
        folder, key = owners.artifact_set(self._jobs, artifact)
        is_shared = len(self._jobs.at(folder)) > 1 and key == NO_KEY
        is_free = not is_shared and self._jobs.owner_of_set(folder, key) is None
        if artifact.kind is not ArtifactKind.CONFIG and is_free:
            job.artifact_sets.append((folder, key))
            job.placeholder_for = None
            self._registry.update(job)
        return self._run(job)

    def _new_job_of_artifact(
        self, writer: Writer, artifact: Artifact, root: str, file: FollowedFile | None
    ) -> Job | None:
        job = Job(0, artifact.folder, [], artifact, rank=artifact.rank)
        if file is not None and (artifact.kind is not ArtifactKind.CONFIG or file.seen.named):
            is_plain = artifact.key == NO_KEY and artifact.rank is None
            name = self._name(file, crowded=not is_plain and self._is_crowded(file, {file.key}))
        elif scope := owners.scope_of_lone(self._jobs, artifact, root):
            job.placeholder_for = scope if artifact.kind is ArtifactKind.CONFIG else None
            name = run_names.of_folder(artifact.folder, root)
        else:
            return None
        return self._registry.create(writer, job, name).job

    def _pinned_run(self, writer: Writer, named: NamedRun) -> WatchedRun:
        known = self._registry.pinned.get(named.name)
        job = Job(0, named.folder, [], pinned=True)
        return known or self._registry.create(writer, job, named.name)


def _key_of(file: FollowedFile) -> str:
    return NO_KEY if file.kind is FileKind.DOCUMENT and file.key == STATE_KEY else file.key


def _kind_by_name(file: FollowedFile) -> ArtifactKind | None:
    if file.kind is FileKind.DOCUMENT:
        return ArtifactKind.STATE if file.key == STATE_KEY else ArtifactKind.CONFIG
    return None if file.kind is FileKind.LOG else ArtifactKind.SERIES


def _artifact(file: FollowedFile, events: Sequence[Event]) -> Artifact:
    kind, key, outputs = ArtifactKind.SERIES, _key_of(file), output_folders(events)
    if file.kind is FileKind.DOCUMENT:
        has_steps = any(isinstance(event, Batch | Progress) for event in events)
        kind = ArtifactKind.STATE if has_steps else ArtifactKind.CONFIG
    elif outputs and layout.is_dated(key):
        key = NO_KEY  # The Trainer's `runs/` lies in the output folder of one job.
    losses, writer = LossFingerprint.of(events), layout.event_writer(file.path)
    return Artifact(file.folder, kind, key, losses, outputs, file.rank, file.seen.modified, writer)


def _checkpoint_artifact(seen: CheckpointSeen) -> Artifact:
    path, written = seen.checkpoint.path or seen.root, seen.checkpoint.modified or 0.0
    folder = layout.job_folder(path, seen.root, None)
    rank = layout.rank_in(dirname(path), folder)
    return Artifact(folder, ArtifactKind.STATE, rank=rank, written=written)
