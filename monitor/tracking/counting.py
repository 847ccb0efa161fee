"""Works out the steps of Trainer dicts, which state none.

With unbuffered stdout, a dict sits beside the bar of its step. Otherwise it can only be counted:
the n-th dict is at n times `logging_steps`. Which of the two holds, and what the interval is, may
come out late, so a `Counter` is cheap to run again over the stored records under a better `Rule`.
"""

import math
import statistics
from itertools import pairwise

from msgspec import Struct, field

from monitor.model.config import RunConfig
from monitor.model.run import Attempt
from monitor.model.values import EPOCH, LOSS

ENOUGH_ANCHORS = 12
"""Later evidence is ignored, so that a long run is never counted again."""
ENOUGH_OWED = 5
_ROUNDING = {EPOCH: 6e-3, LOSS: 6e-5}


class Rule(Struct, frozen=True):
    interval: int | None = None
    first_step: bool = False
    """Step 1 is logged as well."""
    origin: int = 0
    total: int | None = None
    by_count: bool = False
    """The nearest bar says nothing about a dict."""
    eval_interval: int | None = None


def is_twin(metrics: dict[str, float], before: dict[str, float]) -> bool:
    """LLaMA-Factory prints a shorter dict of its own beside each of the Trainer's."""
    if not before or metrics.keys() == before.keys():
        return False
    shared = metrics.keys() & before.keys()
    return len(shared) > 1 and all(
        math.isclose(metrics[name], before[name], rel_tol=1e-3, abs_tol=_ROUNDING.get(name, 0))
        or (math.isnan(metrics[name]) and math.isnan(before[name]))
        for name in shared
    )


def _blur(epoch: float) -> float:
    """4.x rounds an epoch to two places, and 5.x to four digits."""
    return 0.005 if round(epoch, 2) == epoch else 5e-4 * epoch


class Counter(Struct, omit_defaults=True):
    rule: Rule = field(default_factory=Rule)
    step: int | None = None
    epoch: float | None = None
    eval_step: int | None = None
    eval_epoch: float | None = None
    last_dict: dict[str, float] = {}

    def count(self, metrics: dict[str, float], bar: int | None) -> int | None:
        epoch = metrics.get(EPOCH)
        if self.rule.by_count:
            bar = None
        if LOSS not in metrics:
            self.eval_step, self.eval_epoch = self._evaluation_step(epoch, bar), epoch
            return self.eval_step
        if not is_twin(metrics, self.last_dict):
            self.step, self.epoch, self.last_dict = self._loss_step(bar, epoch), epoch, metrics
        return self.step

    def follow(self, rule: Rule, dicts: int) -> None:
        """Goes on under a new rule, as if that many dicts had been counted by it."""
        self.rule = rule
        if rule.by_count and dicts:
            self.step = None
            for _ in range(dicts):
                self.step = self.expected()

    def expected(self) -> int | None:
        """The step of the next loss dict, if none is missing."""
        rule = self.rule
        if rule.interval is None:
            return None
        last = rule.origin if self.step is None else self.step
        if last == 0 and rule.first_step:
            return 1
        step = (last // rule.interval + 1) * rule.interval
        return min(step, rule.total) if rule.total and last < rule.total else step

    def step_at(self, epoch: float | None) -> int | None:
        """By proportion with the last dict; rough, since 4.x rounds the epoch to two places."""
        if epoch is None or not self.epoch or self.step is None:
            return None
        step = self.step * epoch / self.epoch
        return round(step) if math.isfinite(step) and 0 <= step < 1e15 else None

    def _loss_step(self, bar: int | None, epoch: float | None) -> int | None:
        expected, interval = self.expected(), self.rule.interval
        if expected is None or interval is None:
            return None if bar is None else max(bar, (self.step or self.rule.origin) + 1)
        if bar is None or bar <= expected:
            return expected  # tqdm skips redraws, so the bar may be a little behind
        possible = self._steps_of(epoch) or ()
        if expected in possible and bar not in possible:
            return expected
        if bar == self.rule.total:
            return bar
        # Well past the beat, the dict has sat in a buffer.
        return (bar + 1) // interval * interval if interval > 2 else bar

    def _steps_of(self, epoch: float | None) -> range | None:
        """The steps that it can stand for, however it and the last dict's were rounded."""
        if epoch is None or self.step_at(epoch) is None or not (self.step and self.epoch):
            return None
        blur, last_blur = _blur(epoch), _blur(self.epoch)
        if self.epoch <= 2 * last_blur:
            return None
        low = self.step * (epoch - blur) / (self.epoch + last_blur)
        high = self.step * (epoch + blur) / (self.epoch - last_blur)
        return range(math.ceil(low), math.floor(high) + 1)

    def _evaluation_beside(self, bar: int, epoch: float | None) -> int:
        """A quick bar may be behind the evaluation, and one beside a buffer's flush ahead of it."""
        every, next_loss = self.rule.eval_interval or 0, self.expected()
        if self.step is None and epoch == 0 and next_loss and bar >= next_loss:
            return self.rule.origin
        step = max(bar, self.step or 0)
        if every > 2 and (step + 1) % every == 0:
            step += 1
        if possible := self._steps_of(epoch):
            nearest = min(max(step, possible[0]), possible[-1])
            # An epoch of a streamed data set is no measure of steps.
            if (self.step or 0) <= nearest <= (next_loss or step):
                return nearest
        return step

    def _evaluation_step(self, epoch: float | None, bar: int | None) -> int | None:
        every = self.rule.eval_interval
        if bar is not None:
            return self._evaluation_beside(bar, epoch)
        if self.rule.interval is None:
            return None
        if not epoch and self.step is None:
            return self.rule.origin
        guess = self.step if epoch in (None, self.epoch) else self.step_at(epoch)
        before = self.rule.origin if self.eval_step is None else self.eval_step
        if self.eval_step is not None and epoch == self.eval_epoch and guess == self.step:
            return max(before, self.step or 0)
        if every and (guess is None or abs(guess - before - every) <= every / 2):
            guess = (before // every + 1) * every
        if guess is None:
            return None
        return min(max(guess, before + 1, self.step or 0), self.rule.total or guess + before + 1)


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
        return first + 2 * _ROUNDING[EPOCH] < (third - second) / 2


def _spacing(steps: list[int], share: float) -> int | None:
    """The usual gap between steps, if it is usual enough. Step 1 is off the beat."""
    gaps = [later - earlier for earlier, later in pairwise(steps) if earlier > 1]
    if not gaps:
        return None
    gap = statistics.mode(gaps)
    return gap if gaps.count(gap) >= share * len(gaps) else None
