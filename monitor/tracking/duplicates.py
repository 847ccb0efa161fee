"""Makes one curve of what several files say.

Values at the same step are duplicates. So are those that no step joins: a script may print with no
step what it writes to an event file with one, or log by epoch there what it prints by batch. Taken
together, they would be a loss that falls twice.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from math import isfinite
from typing import cast

from msgspec import structs

from monitor.model.events import Batch
from monitor.model.files import FileKind
from monitor.model.signals import Fidelity, Record, Rows
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS
from monitor.tracking import progress
from monitor.tracking.context import Context
from monitor.tracking.state import AttemptState, FileAttempt, FileState, TrackerState
from monitor.tracking.units import ENOUGH_LOSSES
from monitor.tracking.update import Correction

_MORE_THAN_A_LAG = 4
"""A file that is written in bursts may be at half of another's step, but hardly at a quarter."""


def count_new(ctx: Context, name: str, count: int = 1) -> int:
    """Counts so many more in the file, and returns how many of them no other file has given."""
    own, known = ctx.current.counts.get(name, 0) + count, ctx.attempt.counts.get(name, 0)
    ctx.current.counts[name], ctx.attempt.counts[name] = own, max(own, known)
    return min(count, max(0, own - known))


def sift(ctx: Context, rows: Rows) -> None:
    """Takes the duplicates out of new rows, and notes which file tells of what, in which units."""
    attempt, current, source_id = ctx.attempt, ctx.current, ctx.file.source_id
    losses, has_steps = rows.metrics.get(LOSS, ()), rows.steps[0] is not None
    has_nan = not isfinite(sum(losses)) and not all(map(isfinite, losses))
    current.metrics.update(rows.metrics)
    if has_nan or (losses and attempt.stepless_nan_source == source_id):
        is_only_here = has_nan and not (has_steps or attempt.last_loss_is_nan)
        attempt.stepless_nan_source = source_id if is_only_here else None
    if has_steps:
        _note_steps(ctx, rows, cast(list[int], rows.steps), losses)
    elif rows.fidelity is not Fidelity.COUNTED:
        is_copy = partial(_is_duplicate, attempt, source_id)
        rows.metrics = {name: c for name, c in rows.metrics.items() if not is_copy(name, c[0])}


def is_superseded(run: TrackerState, batch: Batch) -> bool:
    """The losses in an evaluation's bar count only until some file tells the evaluations' own."""
    return batch.is_fallback and any(file.evaluations == "told" for file in run.files.values())


def note_evaluation(ctx: Context, batch: Batch) -> None:
    """The first evaluation loss that is told takes back those that were read from bars."""
    files = ctx.run.files.values()
    if batch.is_fallback:
        ctx.file.evaluations = "fallback"
    elif ctx.file.evaluations != "told":
        ctx.file.evaluations = "told"
        for file in (file for file in files if file.evaluations == "fallback"):
            file.evaluations, ctx.update.replay = "none", True
            file.current.metrics.discard(EVAL_LOSS)
            ctx.update.corrections.append(Correction(_without_evaluation, file.source_id))
            for attempt in ctx.run.attempts:
                attempt.metric_sources.pop(EVAL_LOSS, None)
                attempt.counts.pop(EVAL_LOSS, None)


def _without_evaluation(record: Record) -> Record:
    others = {name: value for name, value in record.metrics.items() if name != EVAL_LOSS}
    return structs.replace(record, metrics=others)


def are_out_of_order(ctx: Context) -> bool:
    """The detectors are to hear of the file's rows in a replay, among another file's values."""
    is_behind = ctx.attempt.stepless_nan_source not in (None, ctx.file.source_id)
    return is_behind or ctx.run.has_duplicates


def review(ctx: Context) -> None:
    """All is read, so the units of the files can be compared, and stored duplicates taken out."""
    run = ctx.run
    if (console := run.console_with_losses()) is not None:
        ctx.file = console
        for file in run.files.values():
            if file.kind is not FileKind.LOG and _counts_other_units(file, console.current):
                file.counts_other_units = run.has_duplicates = True
                run.counts_batches |= ctx.current.epoch_length.exceeds(file.current.epoch_length)
                for attempt in run.attempts:
                    attempt.metric_sources |= dict.fromkeys(ctx.current.metrics, console.source_id)
                progress.take_back_steps(ctx, file)
    if run.has_duplicates:
        ctx.update.corrections.append(Correction(partial(_without_duplicates, run)))
        ctx.update.replay, run.has_duplicates = True, False


def _note_steps(ctx: Context, rows: Rows, steps: list[int], losses: Sequence[float]) -> None:
    run, attempt, source_id = ctx.run, ctx.attempt, ctx.file.source_id
    if rows.fidelity is not Fidelity.COUNTED:
        if EPOCH in rows.metrics:
            ctx.current.epoch_length.see(steps, rows.metrics[EPOCH])
        ctx.current.loss_profile.see(steps, losses)
    for name in rows.metrics.keys() - attempt.metric_sources.keys():
        attempt.metric_sources[name] = source_id
        others = (other for other in run.files.values() if other is not ctx.file)
        run.has_duplicates |= any(name in other.current.metrics for other in others)
    if losses:
        attempt.last_loss_is_nan = not isfinite(losses[-1])
        if attempt.metric_sources[LOSS] != source_id and not ctx.live:
            run.has_duplicates |= _may_fall_again(run, steps, losses)


def _is_duplicate(attempt: AttemptState, source_id: int, name: str, value: float) -> bool:
    """Whether a value with no step repeats what another file gives with steps."""
    if name == LOSS and attempt.stepless_nan_source == source_id and not isfinite(value):
        return False
    return attempt.metric_sources.get(name, source_id) != source_id


def _without_duplicates(run: TrackerState, record: Record) -> Record:
    file = run.files.get(record.source_id)
    step = None if file is not None and file.counts_other_units else record.step
    if step is not None or record.fidelity is Fidelity.COUNTED:
        return record  # A Trainer dict with no step may yet get one.
    is_copy = partial(_is_duplicate, run.attempts[record.attempt - 1], record.source_id)
    own = {name: value for name, value in record.metrics.items() if not is_copy(name, value)}
    return structs.replace(record, step=None, metrics=own)


def _may_fall_again(run: TrackerState, steps: list[int], losses: Sequence[float]) -> bool:
    """The loss goes on from the console's last step, far higher. Only the rest can show why."""
    console, judged_to = run.console_with_losses(), run.judged.last.get(LOSS)
    if console is None or console.current.loss_steps[-1] != judged_to:
        return False
    beyond = losses[bisect_right(steps, judged_to) :]
    return bool(beyond) and console.current.loss_profile.has_been_under(beyond[0])


def _counts_other_units(file: FileState, console: FileAttempt) -> bool:
    own, epochs = file.current, console.epoch_length
    if file.counts_other_units or own.step is None:
        return False
    counts_epochs = len(own.loss_steps) >= ENOUGH_LOSSES and epochs.is_counted_by(own.step)
    if counts_epochs or epochs.exceeds(own.epoch_length):
        return True
    if own.number != console.number or not own.loss_steps:
        return False
    # It may count samples, or calls to the logger: one fall of the loss takes far more of them.
    few, many = sorted((own, console), key=lambda each: each.loss_steps[-1])
    is_far = many.loss_steps[-1] >= _MORE_THAN_A_LAG * few.loss_steps[-1]
    return is_far and few.loss_profile.falls_sooner_than(many.loss_profile)
