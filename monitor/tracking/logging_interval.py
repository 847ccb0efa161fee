"""Works out how often the Trainer prints a dict, from evidence that may come in any order."""

import statistics
from functools import partial
from itertools import pairwise
from math import ceil, gcd

from monitor.model.events import Cause
from monitor.model.values import EPOCH
from monitor.tracking.state import AttemptState, TrackerState
from monitor.tracking.steps import PRINTED_PRECISION, DictRule

ENOUGH_EVIDENCE = 12
"""Only so many steps of each sort are kept, so that a long run is never counted again."""
_DICTS_OVERDUE = 5
_RAISED = (Cause.EXCEPTION, Cause.OUT_OF_MEMORY, Cause.CANCELLED)
_MOST_CANDIDATES = 50


def rule_for(attempt: AttemptState, run: TrackerState) -> DictRule:
    evidence, config, total = attempt.interval, run.config, run.planned_steps(attempt)
    wipes, bars, stated = evidence.wiped_at, evidence.bar_steps, evidence.loss_steps
    total = total if total and (attempt.stated_step or 0) <= total else None
    origin, inherited = _from_attempt_before(attempt, run)
    by_count, known = evidence.bursts or not bars, wipes or stated
    # The drawing before a dict may be stale, but the one that follows its wipe never is.
    drawn = wipes if len(wipes) >= len(bars) - 1 else bars
    last = _last_step_with_all_dicts(attempt, total)
    interval = (
        (None if by_count or len(drawn) < 4 else _usual_gap(drawn, 0.75))
        or _unless_contradicted(config.logging_steps, stated, total)
        or _unless_contradicted(inherited, stated, total)
        or _usual_gap(wipes, 0.5)
        or _usual_gap(stated, 0.5)
        or (None if origin else _from_first_step(known) or _from_closing_epoch(attempt))
        or (fit(attempt, last - origin) if last and evidence.bursts else None)
        or evidence.fitted
    )
    first_step = config.logging_first_step or known[:1] == [1] or _starts_early(attempt)
    return DictRule(interval, first_step, origin, total, by_count, config.eval_steps)


def fit(attempt: AttemptState, steps: int) -> int | None:
    """The interval, if only one puts the dicts so far into that many steps."""
    dicts = max(1, attempt.dicts - _starts_early(attempt))
    longest, rest = divmod(steps, dicts)
    # The last dict may not have been written yet.
    is_only_one = longest in (1, steps // (dicts + 1) + 1, steps // (dicts + 2) + 1)
    return longest if longest > 0 and (is_only_one or (rest == 0 and dicts > 2)) else None


def is_buffered(attempt: AttemptState) -> bool:
    evidence = attempt.interval
    is_overdue = evidence.wipes - attempt.dicts >= _DICTS_OVERDUE
    return is_overdue or bool(evidence.bursts and evidence.bar_steps and evidence.wiped_at)


def add_evidence(steps: list[int], step: int) -> bool:
    """Returns whether the step was news."""
    if is_news := len(steps) < ENOUGH_EVIDENCE and (not steps or step > steps[-1]):
        steps.append(step)
    return is_news


def _last_step_with_all_dicts(attempt: AttemptState, total: int | None) -> int | None:
    """Python empties its buffer as it exits, also on an error, but not when it is killed."""
    if attempt.ending.finish_source is not None:
        return total
    failure = attempt.failure
    has_raised = failure is not None and failure.cause in _RAISED and not failure.final
    return attempt.stated_step if has_raised else None


def _from_attempt_before(attempt: AttemptState, run: TrackerState) -> tuple[int, int | None]:
    """The step that the attempt went on from, and the earlier interval if it seems to hold."""
    evidence, earlier = attempt.interval, run.attempts[attempt.number - 2].dict_steps
    interval = earlier.scale if attempt.number > 1 else 0
    if attempt.resumed_from:
        holds = interval > 1 and not any(wipe % interval for wipe in evidence.wiped_at)
        return attempt.resumed_from, interval if holds else None
    step = earlier.step_of_epoch(next(iter(evidence.epochs), None))
    if interval and step and not (evidence.bar_steps or evidence.wiped_at):
        return max(0, round(step / interval) - 1) * interval, None
    return attempt.dict_steps.rule.origin if attempt.number > 1 else 0, None


def _unless_contradicted(interval: int | None, stated: list[int], total: int | None) -> int | None:
    """A Trainer that logs by epoch still has `logging_steps` in its state file."""
    stated = [step for step in stated if step not in (0, 1, total)]
    if not interval or (_usual_gap(stated, 0.75) or interval) != interval:
        return None
    return None if stated and all(step % interval for step in stated) else interval


def _from_first_step(known: list[int]) -> int | None:
    if len(known) == 2 and known[0] == 1:
        return known[1] if known[1] > 2 else 1
    return known[0] if len(known) == 1 else None


def _from_closing_epoch(attempt: AttemptState) -> int | None:
    """The last dict's share of all the epochs is its share of the steps, but for rounding."""
    last, closing = attempt.dict_steps.last_dict.get(EPOCH), attempt.interval.closing_epoch
    steps, dicts = attempt.stated_step, attempt.dicts - _starts_early(attempt)
    if not (last and closing and steps and dicts):
        return None
    estimate = steps * last / closing / dicts
    slack = estimate * PRINTED_PRECISION[EPOCH] * (1 / last + 1 / closing)
    low = max(estimate - slack, steps // (dicts + 1) + 1)
    if not low <= (high := min(estimate + slack, steps / dicts)) <= low + _MOST_CANDIDATES:
        return None
    # People choose round intervals.
    return max(range(ceil(low), int(high) + 1), key=partial(gcd, 1000), default=None)


def _starts_early(attempt: AttemptState) -> bool:
    """The first dict's epoch is well short of one interval, even allowing for rounding."""
    if len(attempt.interval.epochs) < 3:
        return False
    first, second, third = attempt.interval.epochs
    return first + 2 * PRINTED_PRECISION[EPOCH] < (third - second) / 2


def _usual_gap(steps: list[int], share: float) -> int | None:
    """The gap that at least `share` of the steps keep. Step 1 is left out as a special case."""
    gaps = [later - earlier for earlier, later in pairwise(steps) if earlier > 1]
    gap = statistics.mode(gaps or [0])
    return gap if gaps and gaps.count(gap) >= share * len(gaps) else None
