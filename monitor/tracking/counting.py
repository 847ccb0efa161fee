"""Works out the steps of Trainer dicts, which state none.

With unbuffered stdout, a dict sits beside the bar of its step. Otherwise it can only be counted:
the n-th dict is at n times `logging_steps`. Which of the two holds, and what the interval is, may
come out late, so a `Counter` is cheap to run again over the stored records under a better `Rule`.
"""

import math

from msgspec import Struct, field

from monitor.model.values import EPOCH, LOSS

ROUNDING = {EPOCH: 6e-3, LOSS: 6e-5}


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
        math.isclose(metrics[name], before[name], rel_tol=1e-3, abs_tol=ROUNDING.get(name, 0))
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
