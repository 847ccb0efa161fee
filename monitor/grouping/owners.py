"""Decides which job a file belongs to.

Console logs make a job, by their folder and name. An artifact goes to the job that, in this order,
already owns its like, names its folder as an output, has the same name, is the only one above it,
logged the same losses, has its id in the folder's name, or ran the process that wrote it.

Two runs can be merged later, but a file is never taken back. So a file in doubt has no owner.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from posixpath import basename, commonpath, dirname, relpath

from monitor.grouping import file_names, layout
from monitor.grouping.job import Artifact, ArtifactKind, Job
from monitor.grouping.job_index import JobIndex
from monitor.grouping.layout import NO_KEY
from monitor.grouping.leftovers import SAME_LAUNCH_SECONDS
from monitor.grouping.loss_fingerprint import ENOUGH_LOSSES, LossFingerprint
from monitor.model.events import Event
from monitor.model.files import FLUSH_SECONDS
from monitor.model.paths import is_within, lineage

_LAST_FLUSH_SECONDS = 60
_SOURCE_FOLDER = re.compile(
    r"(^|/)(\w+[-_])?(conf|cfgs?|configs?|recipes?|examples?|scripts?|src|templates?)(/|$)",
    re.IGNORECASE,
)


def owner_of_log(jobs: JobIndex, folder: str, key: str, rank: int | None) -> Job | None:
    rank = jobs.sweep_rank(folder, key, rank)
    for job in jobs.of_launch(folder, key):
        is_partner = any(file_names.are_partners(key, each) for each in job.log_keys)
        if is_partner and jobs.sweep_rank_of(job) == rank:
            return job
    if len(same_id := _with_same_id(jobs, folder, key)) == 1:
        return same_id[0]
    # A copy, such as `debug.log`, belongs to the one job in its folder.
    with_logs = list(islice((job for job in jobs.at(folder) if job.log_keys and not job.pinned), 2))
    if len(with_logs) != 1:
        return None
    job = with_logs[0]
    if rank is not None and jobs.sweep_rank_of(job) not in (None, rank):
        return None
    if all(map(layout.is_launch_copy, (key, *job.log_keys))):
        return None  # They are copies of two launches, which may be two jobs.
    return job if layout.is_copy(key) or all(map(layout.is_copy, job.log_keys)) else None


def _with_same_id(jobs: JobIndex, folder: str, key: str) -> list[Job]:
    """`sft_4812101.log` goes with `sft_4812101.err`. A second such log is another training."""
    if layout.has_job_id(key):
        numbered = jobs.with_number_of(folder, key)
        return [job for job in numbered if file_names.is_named_for(job.first_key, key)]
    here = (job for job in jobs.with_id_in(key) if job.folder == folder)
    alone = (job for job in here if all(map(layout.has_job_id, job.log_keys)))
    return [job for job in alone if file_names.is_named_for(key, job.first_key)]


def copies_another(
    job: Job, key: str, events: Sequence[Event], written: float, *, has_successor: bool
) -> bool:
    """W&B keeps its copies of all of a project's jobs in one folder. Old ones are `leftovers`."""
    if not layout.is_launch_copy(key) or written < job.written - SAME_LAUNCH_SECONDS:
        return False
    if has_successor and written > job.written + _LAST_FLUSH_SECONDS:
        return True
    losses = LossFingerprint.of(events)
    are_enough = min(len(losses.opening), len(job.losses.opening)) >= ENOUGH_LOSSES
    return are_enough and not job.losses.resembles(losses)


def next_writer_of_log(
    jobs: JobIndex, owner: Job, folder: str, key: str, has_ended: Callable[[Job], bool]
) -> Job | None:
    """The scheduler's later job that overwrites `out/train.log`, which the ended owner kept."""
    is_its_own = key in owner.log_keys and not layout.is_capture(key)
    if not (is_its_own and has_ended(owner) and any(map(layout.has_job_id, owner.log_keys))):
        return None
    later = [
        job
        for job in jobs.at(owner.folder)
        if layout.has_job_id(job.first_key) and job.first_written > owner.first_written
        if not has_ended(job) and (job.writes_to(folder) or not (job.outputs or job.losses.opening))
    ]
    return max(later, key=lambda job: (job.writes_to(folder), job.first_written), default=None)


def owner_of_artifact(jobs: JobIndex, artifact: Artifact, own_job: Job | None = None) -> Job | None:
    """`own_job` is one that the artifact has made. Only a job with a log can take that over."""
    return _OwnerSearch(jobs, artifact, own_job).owner()


def writer_after(
    jobs: JobIndex, owner: Job, artifact: Artifact, has_stopped: Callable[[Job], bool]
) -> Job:
    """What is written after its folder's owner has ended is the work of a later job."""
    if not owner.log_keys or artifact.written <= owner.written + FLUSH_SECONDS:
        return owner
    later = [job for job in jobs.writers_to(artifact.folder) if job.written > owner.written] or [
        job
        for job in jobs.at(owner.folder)
        if job.log_keys and job.written > owner.written and not (job.outputs or job.artifact_sets)
    ]
    # A log that has yet to show a loss may only be buffered.
    if artifact.kind is ArtifactKind.SERIES and (owner.losses.opening or has_stopped(owner)):
        later = [job for job in later if _took_over(job, owner, artifact)]
        return min(later, key=lambda job: _time_gap(job, artifact), default=owner)
    return later[0] if len(later) == 1 and has_stopped(owner) else owner


def _took_over(job: Job, owner: Job, series: Artifact) -> bool:
    """The job began once the owner fell silent, and the series is more like its work."""
    if job.first_written <= owner.written or job.losses.contradicts(series.losses):
        return False
    is_likelier = job.losses.matches(series.losses) or not owner.losses.matches(series.losses)
    is_its_folder = job.writes_to(series.folder) or not owner.writes_to(series.folder)
    is_nearer = _time_gap(job, series) < _time_gap(owner, series)
    return is_likelier and is_its_folder and is_nearer


def _time_gap(job: Job, artifact: Artifact) -> float:
    return abs(job.written - artifact.written)


def artifact_set(jobs: JobIndex, artifact: Artifact) -> tuple[str, str]:
    """Artifacts for which this is the same are one job's."""
    rank = jobs.sweep_rank(artifact.folder, artifact.key, artifact.rank)
    return artifact.folder, artifact.key if rank is None else f"{artifact.key} rank {rank}"


def scope_of_lone(jobs: JobIndex, artifact: Artifact, root: str) -> str | None:
    """A config or a checkpoint that no job takes is a run only if there is no job in this folder.

    None means that there is one, or that the artifact cannot be a job by itself.
    """
    folder = artifact.folder
    if any(jobs.around(folder)):
        return None
    others = (job.first_artifact for job in jobs.around(root))
    if all(other is not None and other.kind is artifact.kind for other in others):
        return root
    # Among folders that each hold a job, it is one that has not started or has lost its log.
    above = next((above for above in lineage(folder) if jobs.below(above)), root)
    depths = (job.folder.count("/") for job in jobs.below(above) if job.log_keys)
    is_a_peer = _is_a_collection(jobs, above) and folder.count("/") in depths
    return folder if is_a_peer and not _SOURCE_FOLDER.search(relpath(folder, above)) else None


def _is_a_collection(jobs: JobIndex, folder: str) -> bool:
    """Whether several of its subfolders hold jobs with logs, as the folder of a sweep does."""
    depth, subfolders = folder.rstrip("/").count("/") + 2, set()
    for job in jobs.below(folder):
        if job.log_keys and job.folder != folder:
            subfolders.add(tuple(job.folder.split("/")[:depth]))
            if len(subfolders) > 1:
                return True
    return False


class _OwnerSearch:
    def __init__(self, jobs: JobIndex, artifact: Artifact, own_job: Job | None) -> None:
        self._jobs, self._artifact, self._own_job = jobs, artifact, own_job
        self._folder, self._key = artifact_set(jobs, artifact)
        rank = jobs.sweep_rank(artifact.folder, artifact.key, artifact.rank)
        self._subjects = file_names.subjects(artifact.key, rank)

    def owner(self) -> Job | None:
        artifact, owner = self._artifact, self._jobs.owner_of_set(self._folder, self._key)
        if owner is not None and owner is not self._own_job:
            return owner
        is_config = artifact.kind is ArtifactKind.CONFIG
        for claimants in self._claims_to_config() if is_config else self._claims():
            found = [job for job in claimants if self._may_own(job)]
            if len(found) > 1:
                found = self._with_same_losses(found)
            if len(found) > 1:  # Launches with one seed have the same losses.
                found = [job for job in found if _time_gap(job, artifact) < _LAST_FLUSH_SECONDS]
            if len(found) == 1:
                return found[0]
        return None

    def _claims(self) -> Iterator[Iterable[Job]]:
        """The jobs that have each kind of claim, from the strongest kind to the weakest."""
        jobs, folder = self._jobs, self._folder
        here = jobs.at(folder)
        if self._key != NO_KEY:
            yield self._namesakes(here, self._subjects)
            yield [job for job in jobs.with_output(self._key) if job in here]
        if self._key != NO_KEY and self._is_one_of_several():
            yield self._with_same_losses(here)
        else:
            yield from self._claims_from_above()
        if len(self._artifact.losses.opening) > 1:
            # Jobs of a sweep may share their first losses, so they must not have other artifacts.
            free = (job for job in jobs.below("/") if job.log_keys and not job.artifact_sets)
            yield [job for job in self._with_same_losses(free) if not self._is_a_neighbour(job)]
        yield jobs.with_id_in(basename(folder))
        writers = jobs.with_event_writer(self._artifact.writer)
        yield [job for job in writers if is_within(folder, job.folder)]

    def _claims_from_above(self) -> Iterator[Iterable[Job]]:
        jobs, folder = self._jobs, self._folder
        for above in lineage(folder):
            # An output folder with other jobs in it, such as a shared `outputs`, claims nothing.
            is_shared = above != folder and self._holds_several_without_logs(above)
            if above == folder:
                yield jobs.writers_to(folder)
            elif not is_shared:
                yield [job for job in jobs.writers_to(above) if not is_within(job.folder, above)]
            if nearest := [job for job in jobs.at(above) if self._may_own(job)]:
                between = folder[len(above) :].split("/")
                subjects = self._subjects.union(*map(file_names.subjects, between))
                yield self._namesakes(nearest, subjects)
                if not is_shared:
                    yield self._unless_rivals(nearest, subjects)
                yield self._with_same_losses(nearest)
                break

    def _claims_to_config(self) -> Iterator[Iterable[Job]]:
        jobs, folder, subjects = self._jobs, self._folder, self._subjects
        here = [job for job in jobs.at(folder) if job is not self._own_job]
        yield self._namesakes(here, subjects)
        yield [job for job in jobs.with_output(self._key) if job in here]
        owner = jobs.owner_of_set(folder, NO_KEY)
        if owner is not None and len(here) <= 1:
            yield self._unless_rivals([owner], subjects)
        yield self._unless_rivals(here, subjects)
        yield jobs.writers_to(folder)
        for output in self._artifact.outputs:
            writers = (job for job in jobs.with_output(output) if output in job.outputs)
            yield [job for job in writers if not self._is_a_neighbour(job)]
        if not here:
            above = dirname(dirname(folder) if "/lightning_logs/" in folder else folder)
            subjects = subjects | file_names.subjects(basename(folder))
            yield self._namesakes(jobs.at(above), subjects)
            if len(jobs.artifact_folders(above, ArtifactKind.CONFIG)) <= 1:
                yield self._unless_rivals(list(jobs.at(above)), subjects)
        yield jobs.with_id_in(basename(folder))

    def _may_own(self, job: Job) -> bool:
        if job.pinned or (self._own_job is not None and not job.log_keys):
            return False
        # A series makes a run of its own, with a better name, which then replaces the placeholder.
        return job.placeholder_for is None or self._artifact.kind is not ArtifactKind.SERIES

    def _is_a_neighbour(self, job: Job) -> bool:
        """Whether the job and the artifact lie in two folders of a collection of jobs."""
        shared = commonpath([job.folder, self._folder])
        is_source_code = _SOURCE_FOLDER.search(relpath(self._folder, shared))
        is_apart = shared not in (job.folder, self._folder) and not is_source_code
        return is_apart and _is_a_collection(self._jobs, shared)

    def _with_same_losses(self, jobs: Iterable[Job]) -> list[Job]:
        return [job for job in jobs if job.losses.matches(self._artifact.losses)]

    def _namesakes(self, jobs: Iterable[Job], subjects: frozenset[str]) -> list[Job]:
        if same := [job for job in jobs if self._key != NO_KEY and self._key in job.log_keys]:
            return same
        return [job for job in jobs if subjects & self._jobs.subjects_of(job)] if subjects else []

    def _unless_rivals(self, jobs: list[Job], subjects: frozenset[str]) -> list[Job]:
        """A rival shows that this is a sweep, in which being the last job left proves nothing."""
        rivals = (file_names.are_rivals(subjects, self._jobs.subjects_of(job)) for job in jobs)
        return [] if subjects and any(rivals) else jobs

    def _is_one_of_several(self) -> bool:
        """`sgd.csv` beside `adam.csv` is. So is one more dated folder in `runs/`, with no log."""
        here, is_dated = self._jobs.at(self._folder), layout.is_dated(self._key)
        if is_dated and any(job.log_keys for job in here):
            return False
        keys = {key for job in here for folder, key in job.artifact_sets if folder == self._folder}
        return any(layout.is_dated(key) == is_dated for key in keys - {NO_KEY, self._key})

    def _holds_several_without_logs(self, above: str) -> bool:
        """Whether two separate folders below it hold artifacts like this one, and no log."""
        folders = (
            folder
            for folder in self._jobs.artifact_folders(above, self._artifact.kind)
            if folder != above and not any(job.log_keys for job in self._jobs.at(folder))
        )
        deepest = above
        for folder in folders:
            if is_within(folder, deepest):
                deepest = folder
            elif not is_within(deepest, folder):
                return True
        return False
