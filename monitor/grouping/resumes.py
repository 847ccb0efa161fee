"""Finds the run that a new one, which began at a checkpoint, goes on from."""

from collections.abc import Callable
from itertools import product, starmap

from monitor.grouping import file_names
from monitor.grouping.job import Job
from monitor.grouping.job_index import JobIndex
from monitor.grouping.leftovers import FLUSH_SECONDS
from monitor.model.run import RunState


def resumed_job(jobs: JobIndex, job: Job, state_of: Callable[[Job], RunState]) -> Job | None:
    origin = job.origin
    earlier = [
        other
        for other in jobs.below("/")
        if other is not job
        and not other.pinned
        and (other.keys or not job.keys)
        and other.origin.step <= origin.step
    ]
    # One that saves somewhere else is a branch, and a job of its own.
    outputs = set(job.outputs or filter(None, [origin.loaded]))
    found = [
        other
        for other in earlier
        if outputs & set(other.outputs) and (job.is_in_line_with(other) or _is_beside(job, other))
    ]
    if len(found) != 1 and origin.is_settled:
        found = found or [other for other in earlier if not (job.outputs and other.outputs)]
        found = [other for other in found if _leads_up_to(other, state_of(other), job)]
    return found[0] if len(found) == 1 else None


def is_newest_launch(earlier: Job, state: RunState, job: Job) -> bool:
    """The job keeps two logs, and the other one has shown this resume already."""
    attempt, step = state.attempt, job.origin.step
    is_same = attempt.number > 1 and (attempt.resumed_from or step) == step
    is_under_way = attempt.failure is None and earlier.is_written_with(job)
    return earlier.has_both_sorts_of_log and is_same and is_under_way


def _is_beside(job: Job, other: Job) -> bool:
    theirs = other.folders if job.keys else [folder for folder, _ in other.shelves]
    return any(starmap(file_names.are_of_successive_launches, product(job.folders, theirs)))


def _leads_up_to(earlier: Job, state: RunState, job: Job) -> bool:
    """With no output folder to go by: it stopped where this one begins, and is named alike."""
    attempt, origin = state.attempt, job.origin
    plans = {state.planned_steps(attempt), origin.planned_steps} - {None}
    if len(plans) > 1 or not _is_beside(job, earlier):
        return False
    if earlier.keys and not job.keys:  # its log has shown the relaunch, if there was one
        return attempt.number > 1 and origin.step <= (attempt.step or 0)
    keys = earlier.keys or [earlier.first_key]
    if not any(file_names.may_follow(key, job.first_key) for key in keys):
        return False
    if is_newest_launch(earlier, state, job):
        return True
    # Its last line may come a little before its last save, which is surely past half the way.
    if attempt.finished or not 0.9 * origin.step <= (attempt.step or 0) <= 2 * origin.step:
        return False
    is_sequel = any(file_names.is_named_as_sequel(key, job.first_key) for key in keys)
    is_quiet = earlier.written + FLUSH_SECONDS < job.written
    return is_quiet or attempt.failure is not None or (is_sequel and earlier.is_written_with(job))
