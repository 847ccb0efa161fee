"""Joins the states of two runs that prove to be one, with no need of their files."""

from collections import Counter
from collections.abc import Mapping

from msgspec import structs

from monitor.model.clues import Clue
from monitor.model.config import RunConfig
from monitor.model.run import Attempt
from monitor.model.signals import Began, CluesChanged, Failed, Fidelity, Finished, Record
from monitor.model.values import EVAL_LOSS, LOSS
from monitor.tracking.state import AttemptState, FileState, TrackerState
from monitor.tracking.update import Correction, Update


def absorb(state: TrackerState, other: TrackerState, offset: int) -> Update:
    """Lays the other run's attempts over this one's, with `offset` added to their numbers.

    Its files must have joined already. Apply the update once its records have been moved too.
    """
    run, update = state.run, Update()
    for file in other.files.values():
        joined = state.files[file.source_id]
        if file != FileState(file.source_id, file.kind, file.launch, rank=file.rank):
            file.launch, file.first_attempt = joined.launch, file.first_attempt + offset
            file.current.number += offset
            file.overwritten_in += offset
            state.files[file.source_id] = file
    state.configs[:] = map(RunConfig.updated, other.configs, state.configs)
    run.config = other.run.config.updated(run.config)
    if other.run.attempts == [Attempt(1)]:
        return update

    is_new_launch = not (run.attempts[offset].trained or run.attempts[offset].failure)
    for attempt, details in zip(other.run.attempts, other.attempts, strict=True):
        attempt.number += offset
        if attempt.number > len(run.attempts):
            run.attempts.append(Attempt(attempt.number))
            state.attempts.append(AttemptState())
            update.signals.append(Began(attempt.number))
        _overlay(state, attempt, details, other, update)
    state.earlier_time += other.earlier_time if is_new_launch else ()
    run.overflows = sum(details.overflows for details in state.attempts)
    if is_new_launch or state.pace.source_id is None:
        state.pace, run.seconds_per_step = other.pace, other.run.seconds_per_step
        run.loss_scale, run.phase = other.run.loss_scale or run.loss_scale, other.run.phase
    if is_new_launch and offset and run.attempts[offset].trained:
        _note_resume(state, run.attempts[offset], update)
    state.has_duplicates |= not is_new_launch
    update.replay, update.stepped = True, run.attempt.trained
    return update


def _overlay(
    state: TrackerState,
    attempt: Attempt,
    details: AttemptState,
    other: TrackerState,
    update: Update,
) -> None:
    index = attempt.number - 1
    own, own_details = state.run.attempts[index], state.attempts[index]
    if attempt.number == len(state.run.attempts):
        if attempt.failure and not own.failure:
            update.signals.append(Failed(attempt.failure, attempt.failure_step))
        elif attempt.clues and own.failure:
            update.signals.append(CluesChanged())
        elif attempt.finished and not own.finished:
            update.signals.append(Finished())
    if details.interval.dicts:
        update.recount.add(attempt.number)
    if own.trained:
        update.corrections += [_copies(own_details, attempt.number, id) for id in other.files]
    elif not own.failure or attempt.trained:
        # The one that has trained is the base, and the other fills its gaps.
        own, own_details, attempt, details = attempt, details, own, own_details
        state.run.attempts[index], state.attempts[index] = own, own_details

    if (attempt.step or 0) > (own.step or 0) and attempt.trained:
        own.step, own_details.stated_step = attempt.step, details.stated_step
        own_details.progress_source = details.progress_source
        own_details.progress_written = details.progress_written
    if attempt.failure and not own.failure:
        own.failure, own.failures = attempt.failure, attempt.failures
        own.failure_step, own_details.ending = attempt.failure_step or own.step, details.ending
    own.clues |= attempt.clues
    own.finished |= attempt.finished
    own_details.timesheet = own_details.timesheet.joined(details.timesheet)
    own.resumed_from = own.resumed_from or attempt.resumed_from
    own.total_steps, own.job = own.total_steps or attempt.total_steps, own.job or attempt.job
    own_details.metric_sources = details.metric_sources | own_details.metric_sources
    own_details.state_file_step = max(own_details.state_file_step, details.state_file_step)
    own_details.overflows = max(own_details.overflows, details.overflows)
    own_details.stepless = dict(Counter(own_details.stepless) | Counter(details.stepless))
    own_details.interval.dicts = max(own_details.interval.dicts, details.interval.dicts)
    own_details.interval.evals = max(own_details.interval.evals, details.interval.evals)


def _copies(own: AttemptState, attempt: int, source_id: int) -> Correction:
    """A file's n-th loss with no stated step is a copy if this run has n of them already."""
    left = {(True, LOSS): own.interval.dicts, (True, EVAL_LOSS): own.interval.evals}
    left |= {(False, name): own.stepless.get(name, 0) for name in (LOSS, EVAL_LOSS)}

    def without_copies(record: Record) -> Record:
        is_dict = record.fidelity is Fidelity.COUNTED
        name = LOSS if LOSS in record.metrics else EVAL_LOSS
        is_counted = name in record.metrics and (is_dict or record.step is None)
        if record.attempt != attempt or not is_counted or not left[is_dict, name]:
            return record
        left[is_dict, name] -= 1
        return structs.replace(record, metrics={})

    return Correction(without_copies, source_id)


def _note_resume(state: TrackerState, attempt: Attempt, update: Update) -> None:
    first_steps = state.attempts[attempt.number - 1].interval.loss_steps
    start = attempt.resumed_from or max(min(first_steps, default=0) - 1, 0)
    if start:
        update.resumed_from[attempt.number] = start


def renumber_sources(state: TrackerState, ids: Mapping[int, int]) -> None:
    def new(source_id: int | None) -> int | None:
        return None if source_id is None else ids.get(source_id, source_id)

    def renumbered(clues: dict[str, Clue]) -> dict[str, Clue]:
        moved = (structs.replace(c, source_id=ids.get(c.source_id, 0)) for c in clues.values())
        return {clue.key: clue for clue in moved}

    for file in state.files.values():
        file.source_id = ids.get(file.source_id, file.source_id)
        file.undated_clues = renumbered(file.undated_clues)
    for attempt in state.run.attempts:
        attempt.clues = renumbered(attempt.clues)
    state.next_clues = renumbered(state.next_clues)
    state.files = {file.source_id: file for file in state.files.values()}
    state.pace.source_id = new(state.pace.source_id)
    for details in state.attempts:
        details.progress_source = new(details.progress_source)
        details.doubtful_bar_source = new(details.doubtful_bar_source)
        details.stepless_nan_source = new(details.stepless_nan_source)
        details.metric_sources = {name: ids.get(i, i) for name, i in details.metric_sources.items()}
        details.ending.failure_source = new(details.ending.failure_source)
        details.ending.finish_source = new(details.ending.finish_source)
