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
    for attempt, notes in zip(other.run.attempts, other.attempts, strict=True):
        attempt.number += offset
        if attempt.number > len(run.attempts):
            run.attempts.append(Attempt(attempt.number))
            state.attempts.append(AttemptState())
            update.signals.append(Began(attempt.number))
        _overlay(state, attempt, notes, other, update)
    state.earlier_time += other.earlier_time if is_new_launch else ()
    run.overflows = sum(notes.overflows for notes in state.attempts)
    if is_new_launch or state.pace.source_id is None:
        state.pace, run.seconds_per_step = other.pace, other.run.seconds_per_step
        run.loss_scale, run.phase = other.run.loss_scale or run.loss_scale, other.run.phase
    if is_new_launch and offset and run.attempts[offset].trained:
        _note_resume(state, run.attempts[offset], update)
    state.has_duplicates |= not is_new_launch
    update.replay, update.stepped = True, run.attempt.trained
    return update


def _overlay(
    state: TrackerState, attempt: Attempt, notes: AttemptState, other: TrackerState, update: Update
) -> None:
    index = attempt.number - 1
    own, own_notes = state.run.attempts[index], state.attempts[index]
    if attempt.number == len(state.run.attempts):
        if attempt.failure and not own.failure:
            update.signals.append(Failed(attempt.failure, attempt.failure_step))
        elif attempt.clues and own.failure:
            update.signals.append(CluesChanged())
        elif attempt.finished and not own.finished:
            update.signals.append(Finished())
    if notes.interval.dicts:
        update.recount.add(attempt.number)
    if own.trained:
        update.corrections += [_copies(own_notes, attempt.number, id) for id in other.files]
    elif not own.failure or attempt.trained:
        # The one that has trained is the base, and the other fills its gaps.
        own, own_notes, attempt, notes = attempt, notes, own, own_notes
        state.run.attempts[index], state.attempts[index] = own, own_notes

    if (attempt.step or 0) > (own.step or 0) and attempt.trained:
        own.step, own_notes.stated_step = attempt.step, notes.stated_step
        own_notes.progress_source = notes.progress_source
        own_notes.progress_written = notes.progress_written
    if attempt.failure and not own.failure:
        own.failure, own.failures = attempt.failure, attempt.failures
        own.failure_step, own_notes.ending = attempt.failure_step or own.step, notes.ending
    own.clues |= attempt.clues
    own.finished |= attempt.finished
    own_notes.timesheet = own_notes.timesheet.joined(notes.timesheet)
    own.resumed_from = own.resumed_from or attempt.resumed_from
    own.total_steps, own.job = own.total_steps or attempt.total_steps, own.job or attempt.job
    own_notes.metric_sources = notes.metric_sources | own_notes.metric_sources
    own_notes.state_file_step = max(own_notes.state_file_step, notes.state_file_step)
    own_notes.overflows = max(own_notes.overflows, notes.overflows)
    own_notes.stepless = dict(Counter(own_notes.stepless) | Counter(notes.stepless))
    own_notes.interval.dicts = max(own_notes.interval.dicts, notes.interval.dicts)
    own_notes.interval.evals = max(own_notes.interval.evals, notes.interval.evals)


def _copies(own: AttemptState, attempt: int, source_id: int) -> Correction:
    """A file's n-th loss with no stated step is a copy if this run has n of them already."""
    left = {(True, LOSS): own.interval.dicts, (True, EVAL_LOSS): own.interval.evals}
    left |= {(False, name): own.stepless.get(name, 0) for name in (LOSS, EVAL_LOSS)}

    def without_copies(record: Record) -> Record:
        is_dict = record.fidelity is Fidelity.COUNTED
        sort = (is_dict, LOSS if LOSS in record.metrics else EVAL_LOSS)
        is_counted = sort[1] in record.metrics and (is_dict or record.step is None)
        if record.attempt != attempt or not is_counted or not left[sort]:
            return record
        left[sort] -= 1
        return structs.replace(record, metrics={})

    return Correction(without_copies, source_id)


def _note_resume(state: TrackerState, attempt: Attempt, update: Update) -> None:
    first_steps = state.attempts[attempt.number - 1]
    start = attempt.resumed_from or max(min(first_steps.interval.loss_steps, default=0) - 1, 0)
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
    for notes in state.attempts:
        notes.progress_source = new(notes.progress_source)
        notes.doubtful_bar_source = new(notes.doubtful_bar_source)
        notes.stepless_nan_source = new(notes.stepless_nan_source)
        notes.metric_sources = {name: ids.get(i, i) for name, i in notes.metric_sources.items()}
        notes.ending.failure_source = new(notes.ending.failure_source)
        notes.ending.finish_source = new(notes.ending.finish_source)
