"""Finds the run that a log goes on from, when the log begins at a checkpoint."""

from collections.abc import Iterable
from posixpath import basename, isabs
from typing import Protocol

from monitor.grouping import file_names
from monitor.grouping.file_names import Succession
from monitor.grouping.job import Job
from monitor.grouping.job_index import JobIndex
from monitor.grouping.loss_fingerprint import are_same
from monitor.model.files import FLUSH_SECONDS
from monitor.model.run import RunState


class Runs(Protocol):
    """What tracking and the store know of a job's run."""

    def state(self, job: Job) -> RunState: ...

    def has_stopped(self, job: Job) -> bool:
        """Its newest attempt has failed, has said that it stops, or is known to be gone."""

    def was_read_early(self, job: Job) -> bool:
        """It is live, so it was read while older logs still wait."""

    def losses(self, job: Job, from_step: int, to_step: int) -> list[float]: ...


def predecessor(jobs: JobIndex, job: Job, runs: Runs) -> Job | None:
    """None unless just one run fits, since a wrong merge cannot be undone."""
    resume = job.resume
    if job.pinned:
        return None
    if not resume.is_midway:
        return _dead_run_in_same_folder(jobs, job, runs) if resume.loaded in job.outputs else None
    found = _earlier_with_same_output(jobs, job)
    if len(found) == 1:
        return found[0]
    # A bare "resuming" line may yet be followed by another plan, or another output folder.
    is_clear = resume.is_settled or resume.epoch > 0 or runs.has_stopped(job)
    if not is_clear:
        return None
    if not found:
        # A job that saves somewhere else is a branch, and a run of its own.
        beside = (other for folder in job.folders for other in jobs.beside(folder))
        found = [other for other in _earlier(beside, job) if _is_beside(other, job)]
    found = [other for other in found if _leads_up_to(other, job, runs)]
    if len(found) > 1:
        found = [other for other in found if _repeats_a_loss(other, job, runs)] or found
        best = max(_succession(other, job) for other in found)
        found = [other for other in found if _succession(other, job) is best]
    if len(found) > 1:
        found = [other for other in found if _loss_is_level(other, job, runs)]
    return found[0] if len(found) == 1 else None


def _dead_run_in_same_folder(jobs: JobIndex, job: Job, runs: Runs) -> Job | None:
    """For a checkpoint whose step is unknown, which a fine-tuning or a test may load too."""
    found = [
        other
        for other in _earlier_with_same_output(jobs, job)
        if other.written < job.first_written and runs.has_stopped(other)
        if not runs.state(other).attempt.finished
    ]
    return found[0] if len(found) == 1 else None


def _earlier_with_same_output(jobs: JobIndex, job: Job) -> list[Job]:
    outputs = set(job.outputs or filter(None, [job.resume.loaded]))
    writers = (other for output in outputs for other in jobs.with_output(output))
    return [other for other in _earlier(writers, job) if _shares_output(other, job, outputs)]


def _leads_up_to(earlier: Job, job: Job, runs: Runs) -> bool:
    """Whether the earlier run stopped about where this one begins."""
    state, resume = runs.state(earlier), job.resume
    attempt, plan = state.attempt, state.planned_steps(state.attempt)
    if not resume.epoch and len({plan, resume.planned_steps} - {None}) > 1:
        return False
    if earlier.log_keys and not job.log_keys:
        # The earlier run's log would have shown a relaunch.
        return attempt.number > 1 and resume.step <= (attempt.step or 0)
    is_newest = is_newest_launch(earlier, state, job)
    if not (is_newest or _stopped_near(earlier, state, job)):
        return False
    succession = _succession(earlier, job)
    if succession is Succession.UNRELATED:
        # With nothing in the names, the losses must agree and the earlier run be surely over.
        lines_missed = 2 * (state.seconds_per_step or 0) * _stride(job)
        is_over = runs.has_stopped(earlier) or _is_silent_for(earlier, job, lines_missed)
        return is_over and _began_before(earlier, job) and _loss_is_level(earlier, job, runs)
    if succession is Succession.EXCLUDED:
        return False
    if is_newest or runs.has_stopped(earlier) or _is_silent_for(earlier, job, 0):
        return True
    if succession is Succession.SEQUEL:
        return earlier.is_written_with(job)
    # Copied logs all have one time, but a job that still ran would not stand at the checkpoint.
    stands_there = abs((attempt.step or 0) - resume.step) < _stride(job)
    is_overtaken = resume.is_stated and job.last_counter > (attempt.step or 0)
    is_over = (stands_there or is_overtaken) and _fell_silent(earlier, job)
    return is_over and _began_before(earlier, job)


def is_newest_launch(earlier: Job, state: RunState, job: Job) -> bool:
    """The job keeps two logs, and the other one has shown this resume already."""
    attempt, step = state.attempt, job.resume.step
    is_same = attempt.number > 1 and (attempt.resumed_from or step) == step
    is_under_way = attempt.failure is None and earlier.is_written_with(job)
    return is_same and is_under_way and earlier.has_capture_and_own_log


def _earlier(others: Iterable[Job], job: Job) -> list[Job]:
    return [
        other
        for other in dict.fromkeys(others)
        if other is not job
        and (other.log_keys or not job.log_keys)
        and other.resume.position <= job.resume.position
    ]


def _began_before(earlier: Job, job: Job) -> bool:
    """Two jobs that begin at one checkpoint may be branches that run side by side."""
    return earlier.resume.position < job.resume.position


def _shares_output(earlier: Job, job: Job, outputs: set[str]) -> bool:
    """A relative `out` is the same folder only for two jobs that were launched in one place."""
    shared = outputs.intersection(earlier.outputs)
    is_near = file_names.share_a_place(earlier.folders, job.folders)
    is_telling = any(isabs(output) or "/" in output for output in shared)
    return bool(shared) and (is_near or (is_telling and job.is_nested_with(earlier)))


def _is_beside(earlier: Job, job: Job) -> bool:
    own = earlier.folders if job.log_keys else [folder for folder, _ in earlier.artifact_sets]
    is_near = file_names.share_a_place(own, job.folders)
    loaded = set((job.resume.loaded or ".").split("/")) - {"."}
    loads_another = loaded and loaded.isdisjoint(map(basename, earlier.outputs))
    return is_near and not (earlier.outputs and (job.outputs or loads_another))


def _stopped_near(earlier: Job, state: RunState, job: Job) -> bool:
    """A run's last line may come a little before its last save, which is past half of its way."""
    attempt, resume = state.attempt, job.resume
    reached = attempt.step or attempt.resumed_from or max(each.step or 0 for each in state.attempts)
    if attempt.finished and reached >= (state.planned_steps(attempt) or 0):
        return False
    if resume.epoch and resume.epoch - 1 <= earlier.last_epoch <= 2 * resume.epoch + 1:
        return earlier.last_epoch > 0
    has_saved_there = any(saved.step == resume.step for saved in state.checkpoints.values())
    is_too_far = reached > 2 * resume.step and not has_saved_there
    return 0 < reached >= min(0.9 * resume.step, resume.step - _stride(job)) and not is_too_far


def _succession(earlier: Job, job: Job) -> Succession:
    keys = earlier.log_keys or [earlier.first_key]
    return max(file_names.succession(key, job.first_key) for key in keys)


def _fell_silent(earlier: Job, job: Job) -> bool:
    """The earlier run has written nothing since this one began."""
    return earlier.written <= job.first_written + FLUSH_SECONDS


def _is_silent_for(earlier: Job, job: Job, seconds: float) -> bool:
    is_long = earlier.written + max(seconds, FLUSH_SECONDS) < job.written
    return is_long and _fell_silent(earlier, job)


def _stride(job: Job) -> int:
    return max(1, (job.resume.first_loss_step or 0) - job.resume.step)


def _repeats_a_loss(earlier: Job, job: Job, runs: Runs) -> bool:
    """The steps after the checkpoint are taken again, and often give the very same losses."""
    step, opening = job.resume.step, job.losses.opening[:1]
    again = runs.losses(earlier, step + 1, step + max(_stride(job), step // 10))
    return any(are_same(loss, first) for loss in again for first in opening)


def _loss_is_level(earlier: Job, job: Job, runs: Runs) -> bool:
    """Whether the loss goes on at about its earlier level, as far as that is known."""
    step, opening = job.resume.step, job.losses.opening
    before = runs.losses(earlier, step - max(step // 5, 3 * _stride(job)), step) if step else []
    if not (before and opening):
        return True
    margin = max(max(before) - min(before), 0.2 * abs(before[-1]))
    return any(min(before) - margin <= loss <= max(before) + margin for loss in opening)
