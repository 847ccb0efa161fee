"""Works out how often the Trainer prints a dict, from evidence that may come in any order."""

import statistics
from itertools import pairwise

from msgspec import Struct

from monitor.model.config import RunConfig
from monitor.model.run import Attempt
from monitor.model.values import EPOCH
from monitor.tracking.steps import PRINTED_PRECISION, DictRule

ENOUGH_EVIDENCE = 12
"""Only so many steps of each sort are kept, so that a long run is never counted again."""
_DICTS_OVERDUE = 5


class IntervalEvidence(Struct, omit_defaults=True):
    """What one attempt has shown. The Trainer wipes its bar to make room for each dict."""

    wiped_at: list[int] = []
    bar_steps: list[int] = []
    """Where the bar stood at each dict that had a fresh drawing before it."""
    loss_steps: list[int] = []
    """From files that state their steps."""
    last_wipe: int = 0
    wipes: int = 0
    dicts: int = 0
    evals: int = 0
    bursts: bool = False
    """Two dicts came with no bar between them."""
    fitted: int | None = None
    """The one interval that fits the number of dicts that came before a bar."""
    fits: int = 0
    epochs: list[float] = []
    """Of the first three dicts."""
    inherited: int | None = None
    """The interval of the attempt that this one resumed."""
    origin: int = 0
    """The step that it resumed from, by its first epoch, where nothing else tells."""

    @property
    def is_buffered(self) -> bool:
        overdue = self.wipes - self.dicts >= _DICTS_OVERDUE
        return overdue or bool(self.bursts and self.bar_steps and self.wiped_at)

    def rule(self, attempt: Attempt, config: RunConfig, total: int | None) -> DictRule:
        origin, bars = attempt.resumed_from or self.origin, self.bar_steps
        by_count = self.bursts or not bars
        # The drawing before a dict may be stale, but the one that follows its wipe never is.
        seen = self.wiped_at if len(self.wiped_at) >= len(bars) - 1 else bars
        interval = (
            (None if by_count or len(seen) < 4 else _usual_gap(seen, 0.75))
            or self._unless_contradicted(config.logging_steps, total)
            or self._unless_contradicted(self.inherited, total)
            or _usual_gap(self.wiped_at, 0.5)
            or _usual_gap(self.loss_steps, 0.5)
            or self._from_first_step(origin)
            or self._from_the_finish(attempt, origin, total)
            or self.fitted
        )
        known = self.wiped_at or self.loss_steps
        early_bar = not (known or by_count) and bars[0] <= 1 and (interval or 0) > 2
        first_step = (
            bool(config.logging_first_step) or known[:1] == [1] or early_bar or self._starts_early
        )
        return DictRule(interval, first_step, origin, total, by_count, config.eval_steps)

    def fit(self, steps: int) -> int | None:
        """The interval, if only one puts the dicts so far into that many steps."""
        dicts = self.dicts - self._starts_early
        longest, rest = divmod(steps, dicts)
        is_only_one = longest == steps // (dicts + 1) + 1
        return longest if longest > 0 and (is_only_one or (rest == 0 and dicts > 2)) else None

    def _unless_contradicted(self, interval: int | None, total: int | None) -> int | None:
        """A Trainer that logs by epoch still has `logging_steps` in its state file."""
        stated = [step for step in self.loss_steps if step not in (0, 1, total)]
        if not interval or (_usual_gap(stated, 0.75) or interval) != interval:
            return None
        return None if stated and all(step % interval for step in stated) else interval

    def _from_first_step(self, origin: int) -> int | None:
        known = self.wiped_at or self.loss_steps
        if origin == 0 and len(known) == 2 and known[0] == 1:
            return known[1] if known[1] > 2 else 1
        return known[0] if origin == 0 and len(known) == 1 else None

    def _from_the_finish(self, attempt: Attempt, origin: int, total: int | None) -> int | None:
        if not (attempt.finished and total and self.dicts and self.bursts):
            return None
        return self.fit(total - origin)

    @property
    def _starts_early(self) -> bool:
        """The first dict's epoch is well short of one interval, even allowing for rounding."""
        if len(self.epochs) < 3 or self.dicts < 2:
            return False
        first, second, third = self.epochs
        return first + 2 * PRINTED_PRECISION[EPOCH] < (third - second) / 2


def add_evidence(steps: list[int], step: int) -> bool:
    """Returns whether the step was news."""
    if len(steps) >= ENOUGH_EVIDENCE or (steps and steps[-1] >= step):
        return False
    steps.append(step)
    return True


def _usual_gap(steps: list[int], share: float) -> int | None:
    """The gap that at least `share` of the steps keep. Step 1 is left out as a special case."""
    gaps = [later - earlier for earlier, later in pairwise(steps) if earlier > 1]
    if not gaps:
        return None
    gap = statistics.mode(gaps)
    return gap if gaps.count(gap) >= share * len(gaps) else None
