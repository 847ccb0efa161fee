"""Places the Trainer's dicts, and notices when their steps must be worked out again.

With unbuffered stdout, a dict sits beside the bar of its step. Otherwise it can only be counted.
Which of the two holds, and what the logging interval is, may come out late.
"""

from collections.abc import Callable
from itertools import compress, count
from operator import eq, lt, ne

from msgspec import structs

from monitor.model.events import Batch, Progress
from monitor.model.signals import Record
from monitor.model.values import EPOCH, LOSS
from monitor.tracking import attempts, bars, duplicates, logging_interval, progress, records
from monitor.tracking.context import Context
from monitor.tracking.logging_interval import ENOUGH_EVIDENCE, add_evidence
from monitor.tracking.state import DICTS, EVALUATION_DICTS, AttemptState
from monitor.tracking.stepless import TOOK_THE_BARS_STEP
from monitor.tracking.steps import DictCounter, is_second_print


def place(ctx: Context, batch: Batch, start: int) -> int:
    """Places the dict at `start` and all that plainly follow from it. Returns the next row."""
    if (stop := _end_of_stretch(ctx, batch, start)) > start:
        _place_stretch(ctx, batch.part(start, stop))
        return stop
    row, bar = batch.part(start, start + 1), None
    if row.counters:
        bar = Progress(row.counters[0], row.size, row.elapsed[0] if row.elapsed else None)
        place_bar(ctx, bar)
    (_place_loss if LOSS in row.metrics else _place_evaluation)(ctx, row, _last_dict(row))
    if bar is not None:
        place_bar(ctx, structs.replace(bar, logged=LOSS in row.metrics))
    return start + 1


def place_bar(ctx: Context, bar: Progress) -> None:
    """Places any training bar, and takes from it what it shows of the logging interval."""
    attempt, evidence = ctx.attempt, ctx.attempt.interval
    follows_a_burst = DICTS in ctx.current.counts and evidence.bursts and not ctx.current.bar_is_new
    if follows_a_burst and not (bar.provisional or evidence.wiped_at):
        fitted = logging_interval.fit(attempt, bar.counter - (attempt.resumed_from or 0))
        if fitted not in (None, evidence.fitted) and evidence.fits < ENOUGH_EVIDENCE:
            evidence.fitted, evidence.fits = fitted, evidence.fits + 1
            revise(ctx, attempt)
    step = bars.place(ctx, bar)
    attempt, evidence = ctx.attempt, ctx.attempt.interval
    # The last step is wiped for the closing summary, whether or not it is logged.
    is_last = attempt.finished or step == attempt.total_steps
    if bar.logged and step > evidence.last_wipe and not (bar.provisional or is_last):
        evidence.last_wipe, evidence.wipes = step, evidence.wipes + 1
        if add_evidence(evidence.wiped_at, step):
            revise(ctx, attempt)


def revise(ctx: Context, attempt: AttemptState) -> None:
    """Takes the rule that the evidence now gives, and asks for a recount if it is new."""
    if (rule := logging_interval.rule_for(attempt, ctx.run)) != attempt.dict_steps.rule:
        attempt.dict_steps.follow(rule)
        if attempt.dicts or EVALUATION_DICTS in attempt.counts:
            ctx.update.recount.add(attempt.number)
            end_recount(attempt)


def begin_recount(attempt: AttemptState) -> Callable[[Record], int | None]:
    """Call the result on each of the attempt's counted records in turn, then `end_recount`."""
    rule, attempt.dict_steps = attempt.dict_steps.rule, DictCounter()
    attempt.dict_steps.follow(rule)

    def step_of(record: Record) -> int | None:
        if record.bar_step == TOOK_THE_BARS_STEP:
            return None if attempt.losses_are_buffered else record.step
        return attempt.dict_steps.advance(record.metrics, record.bar_step)

    return step_of


def end_recount(attempt: AttemptState) -> None:
    known = (attempt.stated_step, _counted_step(attempt))
    attempt.step = max((step for step in known if step is not None), default=None)


def _end_of_stretch(ctx: Context, batch: Batch, start: int) -> int:
    """The first row from `start` on that is more than the next dict, just where it is due."""
    attempt, current, evidence = ctx.attempt, ctx.current, ctx.attempt.interval
    rule, due = attempt.dict_steps.rule, attempt.dict_steps.step_in(1) or 0
    if batch.counters:
        is_known = len(evidence.wiped_at) == len(evidence.bar_steps) == ENOUGH_EVIDENCE
        is_known &= not rule.by_count and batch.counters[start] == due > 0
        is_known &= batch.size == attempt.total_steps
    else:
        is_known = evidence.bursts and attempt.dicts > 2 and not current.bar_is_new
    is_in_step = ctx.is_newest and current.counts.get(DICTS) == attempt.dicts
    if not (is_known and is_in_step and batch.metrics.keys() == current.last_dict.keys()):
        return start
    stop = start if attempt.failure or attempt.finished else len(batch)
    if rule.total and 0 < due <= rule.total:
        stop = min(stop, start + len(range(due, rule.total, attempt.dict_steps.scale)))

    def with_the_last(name: str) -> tuple[list[float], list[float]]:
        column = batch.metrics[name][start:stop]
        return column, [current.last_dict[name], *column]

    if batch.counters:
        breaks = [map(ne, batch.counters[start:stop], count(due, attempt.dict_steps.scale))]
    else:
        breaks = [map(eq, *with_the_last(LOSS))]
    if EPOCH in batch.metrics:
        breaks.append(map(lt, *with_the_last(EPOCH)))
    return min(next(compress(range(start, stop), flags), stop) for flags in breaks)


def _place_stretch(ctx: Context, rows: Batch) -> None:
    current, step_map, evidence = ctx.current, ctx.attempt.dict_steps, ctx.attempt.interval
    due, ticks = step_map.step_in(1), []
    steps = list(range(due, due + len(rows) * step_map.scale, step_map.scale)) if due else None
    duplicates.count_new(ctx, DICTS, len(rows))
    step_map.pass_through(steps[-1] if steps else None, len(rows))
    current.last_dict = step_map.last_dict = _last_dict(rows)
    if steps and rows.counters:
        evidence.last_wipe, evidence.wipes = steps[-1], evidence.wipes + len(rows)
        current.bar, current.bar_is_new = steps[-1], True
        current.elapsed = rows.elapsed[-1] if rows.elapsed else None
        rows = bars.dated(current, rows, rows.elapsed)
        ticks = progress.reach(ctx, rows, steps, sure=True)
    else:
        progress.note_training(ctx, rows)
        _reach_counted_step(ctx, rows)
    records.keep(ctx, rows, steps, ticks, may_move=True, bar_steps=rows.counters)


def _place_loss(ctx: Context, row: Batch, metrics: dict[str, float]) -> None:
    current, step = ctx.current, ctx.attempt.dict_steps.step
    bar_moved = current.bar_is_new and (current.bar or 0) > (step or 0)
    if not bar_moved and metrics[LOSS] and metrics == current.last_dict:
        return  # Another node or a callback printed the same dict.
    if is_second_print(metrics, current.last_dict):
        if current.counts.get(DICTS) == ctx.attempt.dicts:
            _place_second_print(ctx, row, step)
        return
    _find_attempt(ctx, row, metrics.get(EPOCH))
    attempt, current = ctx.attempt, ctx.current
    bar = current.bar if current.bar_is_new else None
    current.bar_is_new, current.last_dict = False, metrics
    progress.note_training(ctx, row)
    if current.counts.get(DICTS, 0) >= attempt.dicts:
        _learn_from_dict(ctx, metrics, bar)
    if duplicates.count_new(ctx, DICTS):
        step = attempt.dict_steps.advance(metrics, bar)
        _reach_counted_step(ctx, row)
        _keep(ctx, row, step, bar)


def _learn_from_dict(ctx: Context, metrics: dict[str, float], bar: int | None) -> None:
    attempt, evidence, had_bursts = ctx.attempt, ctx.attempt.interval, ctx.attempt.interval.bursts
    if attempt.dicts < 3 and EPOCH in metrics:
        evidence.epochs.append(metrics[EPOCH])
    evidence.bursts |= bar is None and attempt.dicts > 0
    if bar is not None and not evidence.bursts:
        add_evidence(evidence.bar_steps, bar)
    if attempt.dicts < ENOUGH_EVIDENCE or evidence.bursts != had_bursts:
        revise(ctx, attempt)


def _reach_counted_step(ctx: Context, rows: Batch) -> None:
    attempt, current, step = ctx.attempt, ctx.current, ctx.attempt.dict_steps.step
    if step is None:
        ctx.update.moved = True
    elif current.bar is None or step > (current.step or 0):
        current.step = step
    if (_counted_step(attempt) or 0) > (attempt.step or 0):
        progress.advance(ctx, step, rows)


def _place_second_print(ctx: Context, row: Batch, step: int | None) -> None:
    if step is not None:
        _keep(ctx, row, step, None)
        return
    # With no step to make the two dicts one, only what the first did not say is kept.
    news = {name: row.metrics[name] for name in row.metrics if name not in ctx.current.last_dict}
    records.keep(ctx, structs.replace(row, metrics=news), None)


def _place_evaluation(ctx: Context, row: Batch, metrics: dict[str, float]) -> None:
    if 0 < metrics.get(EPOCH, 0) < ctx.current.last_dict.get(EPOCH, 0) and ctx.attempt.finished:
        attempts.restart(ctx, row.time_of(0), row.lines[0])
    attempts.catch_up(ctx, None)
    attempt, bar = ctx.attempt, ctx.current.bar
    if not (attempt.dicts or EVALUATION_DICTS in attempt.counts):
        revise(ctx, attempt)
    if not duplicates.count_new(ctx, EVALUATION_DICTS):
        return
    if not attempt.trained and bar is not None and bar == attempt.total_steps:
        bar = attempt.resumed_from or 0  # Before training, that bar was the evaluation's own.
        progress.forget_doubtful_bar(ctx, ctx.file)
    ctx.update.moved = True
    _keep(ctx, row, attempt.dict_steps.advance(metrics, bar), bar)


def _keep(ctx: Context, row: Batch, step: int | None, bar: int | None) -> None:
    if bar is not None and ctx.current.elapsed is not None:
        row = bars.dated(ctx.current, row, [ctx.current.elapsed])
    steps, bar_steps = None if step is None else [step], None if bar is None else [bar]
    records.keep(ctx, row, steps, may_move=True, bar_steps=bar_steps)


def _find_attempt(ctx: Context, row: Batch, epoch: float | None) -> None:
    if epoch is not None and epoch < ctx.current.last_dict.get(EPOCH, epoch):
        attempts.restart(ctx, row.time_of(0), row.lines[0])
    before = None
    while not ctx.is_newest and ctx.current is not before:
        before, step_map, step = ctx.current, ctx.attempt.dict_steps, None
        if before.counts.get(DICTS, 0) == ctx.attempt.dicts:
            # A killed job loses what was in its buffer, and the epoch then shows the leap.
            rough = step_map.last_dict.get(EPOCH, 0) >= 0.1 and step_map.step_of_epoch(epoch)
            step = max(step_map.step_in(1) or 0, int(0.9 * (rough or 0)))
        attempts.catch_up(ctx, step)


def _last_dict(rows: Batch) -> dict[str, float]:
    return {name: column[-1] for name, column in rows.metrics.items()}


def _counted_step(attempt: AttemptState) -> int | None:
    """A bar that is wiped for each dict knows better than a count how far the run is."""
    return None if attempt.interval.wiped_at else attempt.dict_steps.step
