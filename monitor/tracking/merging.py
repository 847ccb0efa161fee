"""Joins the states of two runs that prove to be one, with no need of their files."""

from collections import Counter
from collections.abc import Mapping

from msgspec import structs

from monitor.model.clues import Clue
from monitor.model.config import RunConfig
from monitor.model.signals import Began, CluesChanged, Failed, Fidelity, Finished, Record
from monitor.model.values import EVAL_LOSS, LOSS
from monitor.tracking.state import (
    DICTS,
    EVALUATION_DICTS,
    OVERFLOWS,
    AttemptState,
    FileState,
    TrackerState,
)
from monitor.tracking.update import Correction, Update

_TOLD_BY_ANY_FILE = (
    *("resumed_from", "total_steps", "epoch_steps", "checkpoint", "dataset"),
    *("finished", "stopped_early", "job", "successor"),
)


def absorb(run: TrackerState, other: TrackerState, offset: int) -> Update:
    """Lays the other run's attempts over this one's, with `offset` added to their numbers.

    Its files must have joined already. Apply the update once its records have been moved too.
    """
    update = Update()
    for file in other.files.values():
        if file != FileState(file.source_id, file.kind, file.launch, rank=file.rank):
            file.launch = run.files[file.source_id].launch
            file.first_attempt += offset
            file.current.number += offset
            file.overwritten_in += offset
            run.files[file.source_id] = file
    run.configs[:] = map(RunConfig.updated, other.configs, run.configs)
    run.config = other.config.updated(run.config)
    if other.attempt.is_blank:
        return update

    is_new_launch = not (run.attempts[offset].trained or run.attempts[offset].failure)
    for attempt in other.attempts:
        attempt.number += offset
        if attempt.number > len(run.attempts):
            run.attempts.append(AttemptState(attempt.number))
            update.signals.append(Began(attempt.number))
        own = run.attempts[attempt.number - 1]
        if own is run.attempt:
            _signal_ending(own, attempt, update)
        if attempt.dicts:
            update.recount.add(attempt.number)
        if own.trained:
            update.corrections += [_drop_copies(own, source_id) for source_id in other.files]
        # The one that has trained is the base, and the other fills its gaps.
        is_base = own.trained or (own.failure and not attempt.trained)
        run.attempts[own.number - 1] = _joined(own, attempt) if is_base else _joined(attempt, own)
    run.overflows = sum(attempt.counts.get(OVERFLOWS, 0) for attempt in run.attempts)
    run.earlier_time += other.earlier_time if is_new_launch else ()
    run.has_duplicates |= not is_new_launch
    if is_new_launch or run.pace.source_id is None:
        run.pace, run.seconds_per_step = other.pace, other.seconds_per_step
        run.loss_scale, run.phase = other.loss_scale or run.loss_scale, other.phase
    resumed = run.attempts[offset]
    start = resumed.resumed_from or min(resumed.interval.loss_steps, default=0) - 1
    if is_new_launch and offset and resumed.trained and start > 0:
        update.resumed_from[resumed.number] = start
    update.replay, update.stepped = True, run.attempt.trained
    return update


def _signal_ending(own: AttemptState, other: AttemptState, update: Update) -> None:
    if other.failure and not own.failure:
        update.signals.append(Failed(other.failure, other.failure_step))
    elif other.clues and own.failure:
        update.signals.append(CluesChanged())
    elif other.finished and not own.finished:
        update.signals.append(Finished())


def _joined(base: AttemptState, other: AttemptState) -> AttemptState:
    if (other.step or 0) > (base.step or 0) and other.trained:
        base.step, base.stated_step = other.step, other.stated_step
        base.progress_source, base.progress_written = other.progress_source, other.progress_written
    if other.failure and not base.failure:
        base.failure, base.failures = other.failure, other.failures
        base.failure_step, base.ending = other.failure_step or base.step, other.ending
    if other.stopped_early:
        base.ending.stopping_step = base.step or 0
    for name in _TOLD_BY_ANY_FILE:
        setattr(base, name, getattr(base, name) or getattr(other, name))
    base.clues |= other.clues
    base.timesheet = base.timesheet.joined(other.timesheet)
    base.metric_sources = other.metric_sources | base.metric_sources
    base.state_file_step = max(base.state_file_step, other.state_file_step)
    base.counts = dict(Counter(base.counts) | Counter(other.counts))
    return base


def _drop_copies(own: AttemptState, source_id: int) -> Correction:
    """A file's n-th loss with no stated step is a copy if this run has n of them already."""
    left, number = Counter(own.counts), own.number

    def without_copies(record: Record) -> Record:
        name, dicts = (LOSS, DICTS) if LOSS in record.metrics else (EVAL_LOSS, EVALUATION_DICTS)
        count = dicts if record.fidelity is Fidelity.COUNTED else name
        is_counted = name in record.metrics and (count == dicts or record.step is None)
        if record.attempt != number or not is_counted or not left[count]:
            return record
        left[count] -= 1
        return structs.replace(record, metrics={})

    return Correction(without_copies, source_id)


def renumber_sources(run: TrackerState, ids: Mapping[int, int]) -> None:
    def new(source_id: int | None) -> int | None:
        return None if source_id is None else ids.get(source_id, source_id)

    def renumbered(clues: dict[str, Clue]) -> dict[str, Clue]:
        moved = (structs.replace(c, source_id=ids.get(c.source_id, 0)) for c in clues.values())
        return {clue.key: clue for clue in moved}

    for file in run.files.values():
        file.source_id = ids.get(file.source_id, file.source_id)
        file.undated_clues = renumbered(file.undated_clues)
    run.files = {file.source_id: file for file in run.files.values()}
    run.next_clues, run.pace.source_id = renumbered(run.next_clues), new(run.pace.source_id)
    for attempt in run.attempts:
        attempt.clues = renumbered(attempt.clues)
        attempt.progress_source = new(attempt.progress_source)
        attempt.doubtful_bar_source = new(attempt.doubtful_bar_source)
        attempt.stepless_nan_source = new(attempt.stepless_nan_source)
        attempt.metric_sources = {name: ids.get(i, i) for name, i in attempt.metric_sources.items()}
        attempt.ending.failure_source = new(attempt.ending.failure_source)
        attempt.ending.finish_source = new(attempt.ending.finish_source)
