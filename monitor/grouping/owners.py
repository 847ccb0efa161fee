"""Decides which job a file belongs to.

Console logs found a job, by folder and name. An artifact goes to the job that, in this order:
already owns its folder, names that folder as its output, has the same name, is the only one above
it, or logged the same losses. An artifact that no job takes founds one.

Two runs can be merged later, but a file is never taken back. So in doubt, it has no owner.
"""

from collections.abc import Iterator
from posixpath import basename, dirname

from monitor.grouping import file_names, layout
from monitor.grouping.job import Artifact, Job, Sort
from monitor.grouping.job_index import JobIndex
from monitor.grouping.layout import SHARED
from monitor.model.paths import is_within, lineage


def owner_of_log(jobs: JobIndex, folder: str, key: str, rank: int | None) -> Job | None:
    rank = jobs.telling_rank(folder, key, rank)
    consoles = [job for job in jobs.at(folder) if job.keys and not job.pinned]
    for job in consoles:
        if (
            any(file_names.are_partners(key, each) for each in job.keys)
            and jobs.rank_of(job) == rank
        ):
            return job
    if len(consoles) != 1:
        return None
    job = consoles[0]
    if None not in (rank, jobs.rank_of(job)) and rank != jobs.rank_of(job):
        return None
    if key.startswith("copy ") and all(other.startswith("copy ") for other in job.keys):
        return None  # of another launch, which may be another job
    return job if layout.is_copy(key) or all(map(layout.is_copy, job.keys)) else None


def owner_of_artifact(jobs: JobIndex, artifact: Artifact, orphan: Job | None = None) -> Job | None:
    """`orphan`: the job that the artifact founded, which only one with a log can take over."""
    return _Search(jobs, artifact, orphan).owner()


def shelf_of(jobs: JobIndex, artifact: Artifact) -> tuple[str, str]:
    """Artifacts on one shelf are one job's."""
    rank = jobs.telling_rank(artifact.folder, artifact.key, artifact.rank)
    return artifact.folder, artifact.key if rank is None else f"{artifact.key} rank {rank}"


class _Search:
    def __init__(self, jobs: JobIndex, artifact: Artifact, orphan: Job | None) -> None:
        self._jobs, self._artifact, self._orphan = jobs, artifact, orphan
        self._folder, self._key = shelf_of(jobs, artifact)
        rank = jobs.telling_rank(artifact.folder, artifact.key, artifact.rank)
        self._subjects = file_names.subjects(artifact.key, rank)

    def owner(self) -> Job | None:
        owner = self._jobs.on_shelf(self._folder, self._key)
        if owner is not None and owner is not self._orphan:
            return owner
        is_config = self._artifact.sort is Sort.CONFIG
        for claimants in self._claims_to_config() if is_config else self._claims():
            found = [job for job in claimants if self._may_own(job)]
            if len(found) > 1:
                found = self._alike(found)
            if len(found) == 1:
                return found[0]
        return None

    def _claims(self) -> Iterator[list[Job]]:
        """Ever weaker ones. Where several jobs have one, their losses decide."""
        jobs, folder = self._jobs, self._folder
        here = jobs.at(folder)
        if self._key != SHARED:
            yield self._namesakes(here, self._subjects)
            yield [job for job in jobs.with_output(self._key) if job in here]
            if self._is_one_of_several():
                yield self._alike(here)
                return
        for above in lineage(folder):
            yield self._writers_to(above)
            nearest = [job for job in jobs.at(above) if self._may_own(job)]
            if nearest:
                between = folder[len(above) :].split("/")
                subjects = self._subjects.union(*map(file_names.subjects, between))
                yield self._namesakes(nearest, subjects)
                if above == folder or len(self._unclaimed(above)) <= 1:
                    yield self._without_rivals(nearest, subjects)
                yield self._alike(nearest)
                break
        if len(self._artifact.likeness.opening) > 1:
            # Jobs of a sweep may share their first losses, but not a second output folder.
            yield self._alike([job for job in jobs.below("/") if job.keys and not job.shelves])

    def _claims_to_config(self) -> Iterator[list[Job]]:
        jobs, folder, subjects = self._jobs, self._folder, self._subjects
        here = [job for job in jobs.at(folder) if job is not self._orphan]
        yield self._namesakes(here, subjects)
        yield [job for job in jobs.with_output(self._key) if job in here]
        owner = jobs.on_shelf(folder, SHARED)
        if owner is not None and len(here) <= 1:
            yield self._without_rivals([owner], subjects)
        yield self._without_rivals(here, subjects)
        yield self._writers_to(folder)
        for output in self._artifact.outputs:
            yield [job for job in jobs.with_output(basename(output)) if output in job.outputs]
        if not here:
            above = dirname(dirname(folder) if "/lightning_logs/" in folder else folder)
            subjects = subjects | file_names.subjects(basename(folder))
            yield self._namesakes(jobs.at(above), subjects)
            if len(jobs.artifact_folders(above, Sort.CONFIG)) <= 1:
                yield self._without_rivals(jobs.at(above), subjects)

    def _may_own(self, job: Job) -> bool:
        if job.pinned or (self._orphan is not None and not job.keys):
            return False
        # A run is better named for its series, which then absorbs the config's.
        return job.stands_in_for is None or self._artifact.sort is not Sort.SERIES

    def _alike(self, jobs: list[Job]) -> list[Job]:
        return [job for job in jobs if job.likeness.matches(self._artifact.likeness)]

    def _writers_to(self, folder: str) -> list[Job]:
        return [job for job in self._jobs.with_output(basename(folder)) if job.writes_to(folder)]

    def _namesakes(self, jobs: list[Job], subjects: frozenset[str]) -> list[Job]:
        if same := [job for job in jobs if self._key != SHARED and self._key in job.keys]:
            return same
        return [job for job in jobs if subjects & self._jobs.subjects_of(job)] if subjects else []

    def _without_rivals(self, jobs: list[Job], subjects: frozenset[str]) -> list[Job]:
        """A rival's presence shows a sweep, in which being the last one left proves nothing."""
        rivals = (file_names.are_rivals(subjects, self._jobs.subjects_of(job)) for job in jobs)
        return [] if subjects and any(rivals) else jobs

    def _is_one_of_several(self) -> bool:
        """`sgd.csv` beside `adam.csv`; or, with no log, one more dated folder in `runs/`."""
        here, dated = self._jobs.at(self._folder), layout.is_dated(self._key)
        if dated and any(job.keys for job in here):
            return False
        others = {key for job in here for folder, key in job.shelves if folder == self._folder}
        return any(layout.is_dated(key) == dated for key in others - {SHARED, self._key})

    def _unclaimed(self, above: str) -> list[str]:
        """Up to two folders with such artifacts that have no console log of their own."""
        found: list[str] = []
        for folder in self._jobs.artifact_folders(above, self._artifact.sort):
            nested = any(is_within(folder, f) or is_within(f, folder) for f in found)
            if folder != above and not nested and not any(j.keys for j in self._jobs.at(folder)):
                found.append(folder)
            if len(found) > 1:
                break
        return found
