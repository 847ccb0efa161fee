"""Finds runs that prove to be one."""

from collections.abc import Iterator
from enum import StrEnum
from operator import attrgetter
from posixpath import basename

from msgspec import Struct

from monitor.grouping import file_names, layout, owners, resumes
from monitor.grouping.job import Job
from monitor.grouping.job_index import JobIndex
from monitor.grouping.resumes import Runs
from monitor.model.paths import is_within, lineage


class Reason(StrEnum):
    SAME_LAUNCH = "same_launch"
    """They are two ranks, two copies of a log, or a log and its artifacts."""
    NEXT_LAUNCH = "next_launch"
    """The absorbed run resumes the survivor."""
    NEWEST_LAUNCH = "newest_launch"
    """The absorbed run is a resume that another of the survivor's logs has shown already."""
    PLACEHOLDER = "placeholder"
    """The absorbed run was only a config, which may or may not be the survivor's."""


class Merge(Struct, frozen=True):
    absorbed: int
    survivor: int
    reason: Reason


def of_one_launch(jobs: JobIndex, job: Job) -> Iterator[Merge]:
    """Call it whenever more is known of the job."""
    if job.pinned:
        return
    for other in sorted(jobs.without_logs(), key=attrgetter("run_id")):
        if other.placeholder_for is not None:
            if job.placeholder_for is None and is_within(job.folder, other.placeholder_for):
                yield Merge(other.run_id, job.run_id, Reason.PLACEHOLDER)
        elif other.first_artifact and (job is other or _may_own(job, other)):
            other.first_artifact.losses = other.losses
            if owner := owners.owner_of_artifact(jobs, other.first_artifact, other):
                yield Merge(other.run_id, owner.run_id, Reason.SAME_LAUNCH)
    twins = _twins(jobs, job)
    if not twins and len(copies := _captured_copies(jobs, job)) == 1:
        twins = copies
    oldest, *others = sorted([job, *twins], key=attrgetter("run_id"))
    yield from (Merge(other.run_id, oldest.run_id, Reason.SAME_LAUNCH) for other in others)


def with_earlier_launch(jobs: JobIndex, job: Job, runs: Runs) -> Merge | None:
    earlier = resumes.predecessor(jobs, job, runs)
    # A launch that lies between the two may be among the logs that still wait.
    if earlier is None or (runs.was_read_early(job) and not runs.was_read_early(earlier)):
        return None
    is_known = resumes.is_newest_launch(earlier, runs.state(earlier), job)
    reason = Reason.NEWEST_LAUNCH if is_known else Reason.NEXT_LAUNCH
    return Merge(job.run_id, earlier.run_id, reason)


def _may_own(job: Job, without_log: Job) -> bool:
    return bool(job.log_keys) and (
        job.is_nested_with(without_log)
        or basename(without_log.folder) in map(basename, job.outputs)
        or job.losses.matches(without_log.losses)
    )


def _twins(jobs: JobIndex, job: Job) -> list[Job]:
    """Two ranks are twins, and so is `console.log` beside the script's own `bert.log`."""
    if all(map(layout.is_generic, job.log_keys)):
        near = list(jobs.at(job.folder))
    else:
        near = [*jobs.of_launch(job.folder, job.first_key), *jobs.generically_named(job.folder)]
    return [other for other in dict.fromkeys(near) if _are_twins(jobs, job, other)]


def _are_twins(jobs: JobIndex, one: Job, other: Job) -> bool:
    if other is one or other.pinned or bool(one.log_keys) != bool(other.log_keys):
        return False
    if one.rank != other.rank and one.first_key == other.first_key:
        if jobs.sweep_rank_of(one) == jobs.sweep_rank_of(other):
            return True
        if None not in (one.rank, other.rank):
            return False
    is_generic = any(all(map(layout.is_generic, job.log_keys)) for job in (one, other))
    # With one seed, two launches of a script have the same losses too.
    are_alike = is_generic and _have_same_losses(one, other)
    return are_alike and not file_names.began_apart(one.first_key, other.first_key)


def _captured_copies(jobs: JobIndex, job: Job) -> list[Job]:
    """`slurm-7001.out` captures all that the job also writes to its own `out/train.log`."""
    if not job.log_keys or job.has_capture_and_own_log:
        return []
    above = (other for folder in lineage(job.folder) for other in jobs.at(folder))
    others = [other for other in above if _may_capture(other, job)]
    others += (o for o in jobs.uncaptured_below(job.folder) if _may_capture(job, o))
    # Whatever it is called, a log that names the other's folder as its output may be the capture.
    for output in job.outputs:
        others += (o for o in jobs.in_folder_named(output) if _writes_to_folder_of(job, o))
    others += (o for o in jobs.with_output(job.folder) if _writes_to_folder_of(o, job))
    return [other for other in dict.fromkeys(others) if _have_same_losses(job, other)]


def _may_capture(job: Job, below: Job) -> bool:
    """A `tee` may have any name, but lies above the dated folder that Hydra makes for a launch."""
    if not job.log_keys or layout.is_capture(below.first_key):
        return False
    are_alone = job.folder != below.folder and not (job.other_folders or below.other_folders)
    may_be_a_tee = are_alone and file_names.ends_in_a_time(below.folder)
    return may_be_a_tee or all(map(layout.is_capture, job.log_keys))


def _writes_to_folder_of(job: Job, other: Job) -> bool:
    return bool(other.log_keys) and job.folder != other.folder and job.writes_to(other.folder)


def _have_same_losses(one: Job, other: Job) -> bool:
    return one.is_written_with(other) and one.losses.matches(other.losses)
