"""The steps at which a job may stop to evaluate or save without saying so.

People evaluate at the end of an epoch, or every so many steps, and they pick round numbers. So the
first evaluation comes on a rounder step than the log's usual ones, and the next as far again.
"""

from math import ceil

from msgspec import Struct

from monitor.detectors.columns import Readings
from monitor.model.events import Phase
from monitor.model.run import RunState
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS

# An epoch with fewer lines than this has no middle in which to tell a hang from a pause.
_LINES_IN_A_LONG_EPOCH = 8
# A fractional epoch is usually printed with two decimals.
_EPOCH_ROUNDING = 0.005
_MIN_INTERVAL = 10
# A round step is at least this many lines into the run.
_LINES_TO_A_ROUND_STEP = 4
# The leading digits of the intervals that people pick most often, and of those that they also pick.
_FAVOURITES = ("1", "2", "5")
_PLAUSIBLE = (*"123456789", "15", "25", "75")


class Timetable(Struct, omit_defaults=True):
    stride: int = 1
    """The steps from one sign of progress to the next."""
    last_loss: int | None = None
    evaluations: list[int] = []
    """The steps of the last two."""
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
        return any(first <= step <= last for step in (newest, 2 * newest - before))

    def may_be_first(self, first: int, last: int, run: RunState) -> bool:
        """A pause of a kind that has not yet been seen may begin after one of these steps."""
        has_evaluated = bool(run.config.eval_steps) or any(
            step < first for step in self.evaluations
        )
        if epoch := self._epoch_ending(first, last, run):
            number, is_long = epoch
            if number == 1 or (not has_evaluated and (is_long or _leads_with(number, _FAVOURITES))):
                return True
        least = max(_MIN_INTERVAL, _LINES_TO_A_ROUND_STEP * (last - first))
        if has_evaluated:
            return first >= max(least, 100) and _leads_with(first, _FAVOURITES)
        # A loop that counts from 0 evaluates before it prints the round step.
        return any(step >= least and _is_round(step, last - first) for step in (first, last))

    def _epoch_ending(self, first: int, last: int, run: RunState) -> tuple[int, bool] | None:
        """The number of an epoch that ends in these steps, and whether epochs are long."""
        steps, error = run.attempt.epoch_steps or self.epoch_steps, self.epoch_error
        total, epochs = run.planned_steps(run.attempt), run.config.epochs
        if run.attempt.epoch_steps:
            error = 0.0
        elif not steps and total and epochs and epochs > 0 and not run.config.max_steps:
            steps, error = total / epochs, 0.0
        if not steps or not 0 < steps < float("inf"):
            return None
        number = max(ceil((first * (1 - error) - 0.5) / steps), 1)
        if number * steps > last * (1 + error) + 0.5:
            return None
        return number, steps >= _LINES_IN_A_LONG_EPOCH * (last - first)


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
