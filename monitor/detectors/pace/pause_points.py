"""The steps at which a job may stop to evaluate or save without saying so.

People evaluate at the end of an epoch, after a share of an epoch or of the run, or every so many
steps, for which they pick round numbers. The next evaluation comes as far again after the first.
"""

from math import ceil, inf

from msgspec import Struct

from monitor.detectors.columns import Readings
from monitor.model.events import Phase
from monitor.model.run import RunState
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS, MAX_STEP

# An epoch with fewer lines than this has no middle in which to tell a hang from a pause.
_LINES_IN_A_LONG_EPOCH = 8
# A fractional epoch is usually printed with two decimals.
_EPOCH_ROUNDING = 0.005
_MIN_INTERVAL = 10
# A run, and an epoch, may be cut into these numbers of equal parts.
_RUN_PARTS = (*range(2, 11), 12, 15, 20, 25, 30, 40, 50, 100)
_EPOCH_PARTS = (2, 3, 4, 5, 10)
# Nearly any earlier step is near some share.
_MIN_SHARE = 100
# A round step is at least this many lines into the run.
_LINES_TO_A_ROUND_STEP = 4
# The leading digits of the intervals that people pick most often, and of those that they also pick.
_FAVOURITES = ("1", "2", "5")
_PLAUSIBLE = (*"123456789", "15", "25", "75")


class PausePoints(Struct, omit_defaults=True):
    stride: int = 1
    """The steps from one sign of progress to the next."""
    last_loss: int | None = None
    evaluations: list[int] = []
    """The steps of the last two evaluations."""
    epoch_steps: float | None = None
    epoch_error: float = 0.0
    """Rounding may have put `epoch_steps` off by this share."""
    last_epoch: tuple[int, float] | None = None

    def read(self, readings: Readings) -> None:
        for index in range(len(readings.steps))[-2:]:
            if not (step := readings.steps[index]):
                continue
            if EVAL_LOSS in readings.metrics and step not in self.evaluations:
                self.evaluations = [*self.evaluations[-1:], step]
            if LOSS in readings.metrics:
                self.stride = max(step - (self.last_loss or step - 1), 1)
                self.last_loss = step
                if EPOCH in readings.metrics:
                    self._measure_epoch(step, readings.metrics[EPOCH][index])

    def _measure_epoch(self, step: int, epoch: float) -> None:
        before, self.last_epoch = self.last_epoch, (step, epoch)
        if 0 < epoch % 1 < 1:
            is_rounded = epoch == round(epoch, 2)
            self.epoch_steps, self.epoch_error = step / epoch, is_rounded * _EPOCH_ROUNDING / epoch
        elif before and step - before[0] == epoch - before[1] > 0:
            self.epoch_steps, self.epoch_error = 1, 0.0

    def is_evaluation_due(self, first: int, last: int) -> bool:
        if not self.evaluations:
            return False
        before, newest = [0, *self.evaluations][-2:]
        if before and newest - before <= self.stride:
            return False  # One comes with each loss, so the usual gap allows for it.
        return any(first <= step <= last for step in (newest, 2 * newest - before))

    def may_pause_anew(self, first: int, last: int, run: RunState) -> bool:
        """A pause of a kind that has not yet been seen may begin after one of these steps."""
        has_evaluated = bool(run.config.eval_steps) or any(
            step < first for step in self.evaluations
        )
        steps, error = self._epoch_length(run)
        if number := _multiple_within(steps, error, first, last):
            is_long = steps >= _LINES_IN_A_LONG_EPOCH * (last - first)
            if number == 1 or (not has_evaluated and (is_long or _leads_with(number, _FAVOURITES))):
                return True
        least = max(_MIN_INTERVAL, _LINES_TO_A_ROUND_STEP * (last - first))
        if has_evaluated:
            has_saved = any(0 < (each.step or 0) < first for each in run.checkpoints.values())
            return not has_saved and first >= max(least, 100) and _leads_with(first, _FAVOURITES)
        total = run.planned_steps(run.attempt) or 0
        if first >= max(least, _MIN_SHARE) and (
            _parts(total, first, last) in _RUN_PARTS or _parts(steps, first, last) in _EPOCH_PARTS
        ):
            return True
        # A loop that counts from 0 evaluates before it prints the round step.
        return any(step >= least and _is_round(step, last - first) for step in (first, last))

    def _epoch_length(self, run: RunState) -> tuple[float, float]:
        """Its steps, which are 0 if unknown, and the share by which they may be off."""
        if run.attempt.epoch_steps:
            return run.attempt.epoch_steps, 0.0
        if self.epoch_steps:
            return self.epoch_steps, self.epoch_error
        total, epochs = run.planned_steps(run.attempt), run.config.epochs
        return total / epochs if total and epochs and not run.config.max_steps else 0.0, 0.0


def _parts(whole: float, first: int, last: int) -> int:
    """The number of equal parts whose first would end in these steps, however rounded; or 0."""
    parts = int(min(whole, MAX_STEP) // (last + 1)) + 1
    return parts if whole / parts > first - 1 else 0


def _multiple_within(steps: float, error: float, first: int, last: int) -> int | None:
    """The number of an epoch of that many steps that ends between the first step and the last."""
    if not 0 < steps < inf:
        return None
    number = max(ceil((first * (1 - error) - 0.5) / steps), 1)
    return number if number * steps <= last * (1 + error) + 0.5 else None


def scheduled_phase(run: RunState, first: int, last: int) -> Phase | None:
    """What the config has the job do after one of these steps."""
    config = run.config
    for every, phase in ((config.eval_steps, Phase.EVALUATING), (config.save_steps, Phase.SAVING)):
        if every and every > 0 and last - last % every >= max(first, 1):
            return phase
    return None


def _leads_with(number: int, digits: tuple[str, ...]) -> bool:
    return str(number).rstrip("0") in digits


def _is_round(step: int, stride: int) -> bool:
    if step < 100:
        return _leads_with(step, (*_FAVOURITES, "25"))
    if step.bit_count() == 1 or _leads_with(step, _PLAUSIBLE):
        return True
    # Such a step as 1200 stands out only among lines that are much closer together.
    digits = str(step).rstrip("0")
    return len(digits) == 2 and step // int(digits) >= max(100, 20 * stride)
