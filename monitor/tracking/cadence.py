"""Works out how often the Trainer prints a dict, from evidence that may come in any order."""

import statistics
from itertools import pairwise

from msgspec import Struct

from monitor.model.config import RunConfig
from monitor.model.run import Attempt
from monitor.model.values import EPOCH
from monitor.tracking.counting import ROUNDING, Rule

ENOUGH_ANCHORS = 12
"""Later evidence is ignored, so that a long run is never counted again."""
ENOUGH_OWED = 5


class Cadence(Struct, omit_defaults=True):
    """The evidence, in one attempt, on how often dicts are printed."""

    marks: list[int] = []
    """Steps at which the bar was wiped to make room for a dict."""
    beside: list[int] = []
    """Where the bar stood at dicts that each had a bar of their own."""
    stated: list[int] = []
    """Steps of losses in files that state them."""
    last_mark: int = 0
    marked: int = 0
    dicts: int = 0
    evals: int = 0
    bursts: bool = False
    """Two dicts came with no bar between them."""
    fitted: int | None = None
    """The one interval that fits so many dicts before a bar."""
    fits: int = 0
    epochs: list[float] = []
    """Of the first three dicts."""
    inherited: int | None = None
    """The interval of the attempt that this one resumed."""
    origin: int = 0
    """Worked out from the epoch, where nothing tells from which step the attempt resumed."""

    def note(self, anchors: list[int], step: int) -> bool:
        """Whether that was news."""
        if len(anchors) >= ENOUGH_ANCHORS or (anchors and anchors[-1] >= step):
            return False
        anchors.append(step)
        return True

    @property
    def lagging(self) -> bool:
        """The bar shows that dicts were printed which have not reached the file."""
        return self.marked - self.dicts >= ENOUGH_OWED

    def rule(self, attempt: Attempt, config: RunConfig, total: int | None) -> Rule:
        origin = attempt.resumed_from or self.origin
        by_count = self.bursts or not self.beside
        # The drawing before a dict may be stale; the one that follows its wipe never is.
        sightings = self.marks if len(self.marks) >= len(self.beside) - 1 else self.beside
        witnessed = None if by_count or len(sightings) < 4 else _spacing(sightings, 0.75)
        interval = (
            witnessed
            or self._if_borne_out(config.logging_steps, total)
            or self._if_borne_out(self.inherited, total)
            or _spacing(self.marks, 0.5)
            or _spacing(self.stated, 0.5)
            or self._from_first_anchor(origin)
            or self._from_the_end(attempt, origin, total)
            or self.fitted
        )
        first = self.marks or self.stated
        early_bar = not (first or by_count) and self.beside[0] <= 1 and (interval or 0) > 2
        first_step = (
            bool(config.logging_first_step) or first[:1] == [1] or early_bar or self._starts_early
        )
        return Rule(interval, first_step, origin, total, by_count, config.eval_steps)

    def _if_borne_out(self, interval: int | None, total: int | None) -> int | None:
        """A Trainer that logs by epoch still has `logging_steps` in its state file."""
        stated = [step for step in self.stated if step not in (0, 1, total)]
        if not interval or (_spacing(stated, 0.75) or interval) != interval:
            return None
        return None if stated and all(step % interval for step in stated) else interval

    def _from_first_anchor(self, origin: int) -> int | None:
        anchors = self.marks or self.stated
        if origin == 0 and len(anchors) == 2 and anchors[0] == 1:
            return anchors[1] if anchors[1] > 2 else 1
        return anchors[0] if origin == 0 and len(anchors) == 1 else None

    def _from_the_end(self, attempt: Attempt, origin: int, total: int | None) -> int | None:
        """The interval, if only one fits so many dicts into a run that took all its steps."""
        if not (attempt.finished and total and self.dicts and self.bursts):
            return None
        return self.fit(total - origin)

    def fit(self, steps: int) -> int | None:
        """The interval, if so many dicts in that many steps leave no doubt."""
        dicts = self.dicts - self._starts_early
        longest, rest = divmod(steps, dicts)
        is_only_one = longest == steps // (dicts + 1) + 1
        return longest if longest > 0 and (is_only_one or (rest == 0 and dicts > 2)) else None

    @property
    def _starts_early(self) -> bool:
        """The first epoch is well short of one interval, even if all three were rounded."""
        if len(self.epochs) < 3 or self.dicts < 2:
            return False
        first, second, third = self.epochs
        return first + 2 * ROUNDING[EPOCH] < (third - second) / 2


def _spacing(steps: list[int], share: float) -> int | None:
    """The usual gap between steps, if it is usual enough. Step 1 is off the beat."""
    gaps = [later - earlier for earlier, later in pairwise(steps) if earlier > 1]
    if not gaps:
        return None
    gap = statistics.mode(gaps)
    return gap if gaps.count(gap) >= share * len(gaps) else None
