"""Finds runs that prove to be one launch of one job."""

from collections.abc import Iterator
from posixpath import basename

from monitor.grouping import layout, owners
from monitor.grouping.job import Job
from monitor.grouping.job_index import JobIndex
from monitor.model.paths import is_within


def mergers(jobs: JobIndex, job: Job) -> Iterator[tuple[Job, Job]]:
    """(absorbed, survivor), now that more is known of `job`."""
    if job.pinned:
        return
    for orphan in sorted(jobs.orphans, key=_age):
        if owner := _owner_of_orphan(jobs, orphan, job):
            yield orphan, owner
    twins = [other for other in jobs.at(job.folder) if _are_twins(jobs, job, other)]
    if not twins and len(copies := _copies_by_capture(jobs, job)) == 1:
        twins = copies
    oldest, *others = sorted([job, *twins], key=_age)
    yield from ((other, oldest) for other in others)


def _age(job: Job) -> int:
    return job.run_id


def _owner_of_orphan(jobs: JobIndex, orphan: Job, job: Job) -> Job | None:
    if orphan.stands_in_for is not None:
        is_real = job.stands_in_for is None
        return job if is_real and is_within(job.folder, orphan.stands_in_for) else None
    if orphan.founder is None or not (job is orphan or _may_be_related(job, orphan)):
        return None
    orphan.founder.likeness = orphan.likeness
    return owners.owner_of_artifact(jobs, orphan.founder, orphan)


def _may_be_related(job: Job, orphan: Job) -> bool:
    return bool(job.keys) and (
        job.is_in_line_with(orphan)
        or basename(orphan.folder) in map(basename, job.outputs)
        or job.likeness.matches(orphan.likeness)
    )


def _are_twins(jobs: JobIndex, one: Job, other: Job) -> bool:
    """Two ranks, or two copies such as `console.log` beside the script's own `bert.log`."""
    if other is one or other.pinned or bool(one.keys) != bool(other.keys):
        return False
    if one.rank != other.rank and one.first_key == other.first_key:
        if jobs.rank_of(one) == jobs.rank_of(other):
            return True
        if None not in (one.rank, other.rank):
            return False
    is_bland = all(map(layout.is_bland, one.keys)) or all(map(layout.is_bland, other.keys))
    return is_bland and _have_same_losses(one, other)


def _copies_by_capture(jobs: JobIndex, job: Job) -> list[Job]:
    """Such as `slurm-7001.out`, and the `out/train.log` that the same job keeps."""
    if not job.keys or job.has_both_sorts_of_log:
        return []
    is_capture = layout.is_capture(job.first_key)
    return [
        other
        for other in jobs.around(job.folder)
        if other.keys
        and not other.pinned
        and all(layout.is_capture(key) != is_capture for key in other.keys)
        and (
            is_within(other.folder, job.folder)
            if is_capture
            else is_within(job.folder, other.folder)
        )
        and _have_same_losses(job, other)
    ]


def _have_same_losses(one: Job, other: Job) -> bool:
    return one.is_written_with(other) and one.likeness.matches(other.likeness)
