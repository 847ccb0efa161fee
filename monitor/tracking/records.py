"""Hands placed rows to the store, and gives the detectors each value once."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf, isfinite
from typing import cast

from monitor.model.events import Batch, Phase
from monitor.model.files import FileKind
from monitor.model.signals import Fidelity, Rows, Ticks
from monitor.model.values import EVAL_LOSS, LOSS, LOSS_SCALE
from monitor.tracking import duplicates
from monitor.tracking.context import Context
from monitor.tracking.state import AttemptState, TrackerState

_FIDELITY = {FileKind.LOG: Fidelity.PRINTED, FileKind.EVENTS: Fidelity.SINGLE}


def keep(
    ctx: Context,
    batch: Batch,
    steps: Sequence[int] | None,
    ticks: Sequence[Ticks] = (),
    *,
    may_move: bool = False,
    bar_steps: Sequence[int] | None = None,
) -> None:
    """With `may_move`, the steps were worked out, and a recount may change them."""
    if not batch.metrics:
        return
    pace = ctx.run.pace
    rows = Rows(
        dict(batch.metrics),
        steps or [None] * len(batch),
        Fidelity.COUNTED if may_move else _FIDELITY.get(ctx.file.kind, Fidelity.EXACT),
        batch.times,
        batch.lines,
        attempt=ctx.current.number,
        source_id=ctx.file.source_id,
        step_seconds=batch.step_seconds,
        bar_steps=bar_steps,
        offsets=batch.offsets,
        template=batch.template,
    )
    if not rows.step_seconds and pace.source_id == rows.source_id and LOSS in rows.metrics:
        rows.step_seconds = pace.step_lengths(rows.steps, ticks)
    duplicates.sift(ctx, rows)
    if not rows.metrics:
        return
    ctx.update.rows.append(rows)
    if not ctx.is_newest:
        # At rest the console is read first, and it may have lost these losses in a buffer.
        ctx.run.replay_due |= not ctx.live and LOSS in rows.metrics
    elif ctx.restated_to is None and not duplicates.are_out_of_order(ctx):
        _signal_new_values(ctx, rows)


def _signal_new_values(ctx: Context, rows: Rows) -> None:
    for news in unjudged(ctx.run, rows):
        ctx.update.signals.append(news)
        if LOSS_SCALE in news.metrics:
            ctx.run.loss_scale = news.metrics[LOSS_SCALE][-1]
        if EVAL_LOSS in news.metrics:
            _note_improvement(ctx.attempt, news.metrics[EVAL_LOSS], news.steps[-1])
        if EVAL_LOSS in news.metrics and LOSS not in rows.metrics:
            step, runtime = news.steps[-1], rows.metrics.get("eval_runtime", [None])[-1]
            ctx.run.pace.announce(Phase.EVALUATING, step)
            ctx.attempt.timesheet.announce(Phase.EVALUATING, step or 0, None, runtime)


def _note_improvement(attempt: AttemptState, losses: Sequence[float], step: int | None) -> None:
    best = attempt.best_evaluation = min(attempt.best_evaluation or inf, *losses)
    attempt.unimproved_at = step if losses[-1] > best else None


def unjudged(run: TrackerState, rows: Rows) -> Iterator[Rows]:
    """The parts of these rows, whose steps rise, that the detectors have not had."""
    if rows.steps[0] is None:
        yield rows
        return
    judged, steps = run.judged, cast(list[int], rows.steps)
    # A stray line far beyond the run's step must not make all later values look old.
    reached = min(steps[-1], run.attempt.step or steps[-1])
    by_first_new_row = defaultdict(list)
    for name in rows.metrics:
        last = judged.last.get(name, -1)
        by_first_new_row[bisect_right(steps, last)].append(name)
        judged.last[name] = max(last, reached)
        if steps[0] < judged.first.setdefault(name, steps[0]):
            judged.first[name], run.replay_due = steps[0], True
    for start, names in sorted(by_first_new_row.items()):
        for name in (LOSS, EVAL_LOSS):
            if name in names and not isfinite(sum(rows.metrics[name])):
                yield from _late_nans(run, rows, name, start, reached)
        if start < len(steps):
            yield rows.part(start, len(steps), names)


def _late_nans(run: TrackerState, rows: Rows, name: str, stop: int, reached: int) -> Iterator[Rows]:
    """A loss that is not finite is news at any step: one rank or data set may have it alone."""
    judged, steps = run.judged, cast(list[int], rows.steps)
    told_to = judged.last_non_finite.get(name, -1)
    for row in (row for row, loss in enumerate(rows.metrics[name]) if not isfinite(loss)):
        judged.last_non_finite[name] = max(told_to, min(steps[row], reached))
        if row < stop and steps[row] > told_to:
            # One replay puts it among the other values, which tells the last good step.
            run.replay_due |= not judged.had_late_nan
            judged.had_late_nan = True
            yield rows.part(row, row + 1, [name])
