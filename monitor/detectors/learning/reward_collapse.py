"""A reward that loses most of what it had gained, and stays down.

Misses a fall in the first few readings. Resembles a long dip that will recover, and a change to
harder problems.
"""

from statistics import fmean, median

from pydantic import Field

from monitor.detectors.base import RUINED, State, Switch, WeightsDetector
from monitor.detectors.columns import Readings, Row
from monitor.detectors.launches.resume_regression import predecessor
from monitor.detectors.samples import Point
from monitor.detectors.wording import at_step, number, quote
from monitor.model.alerts import Kind, Severity
from monitor.model.run import RunState
from monitor.model.values import REWARD

# The window has this many blocks, which lengthen until it covers about a fifth of the run.
_WINDOW = 8
_READINGS_PER_BLOCK_SIZE = 36
_MAX_BLOCK = 64
_START_BLOCKS = 3
_NOISE_BLOCKS = 32
# The fall must be this many times the usual move from one block to the next,
_NOISE = 3
# and this share of the best reward, since a small gain is soon lost by chance.
_MIN_FALL = 0.35
# Within this share of a collapse, the reward is as good as its best.
_CALM = 0.4
# It is recovering if the later half of the window has won back this share of the fall.
_RECOVERING = 0.15


class RewardSettings(Switch):
    share: float = Field(
        default=0.6, gt=0, le=1, description="The share of its gain that the reward must lose."
    )


class RewardState(State):
    readings: int = 0
    block_total: float = 0.0
    block_readings: int = 0
    blocks: int = 0
    window: list[Point] = []
    """The means of the last blocks."""
    start: float = 0.0
    noise: float = 0.0
    best: float | None = None
    early_level: float = 0.0
    """The reward held this in its first blocks. It is above `best` if the fall came right after."""
    calm_step: int | None = None
    line: str = ""
    is_relaunched: bool = False
    """The first reward of the new attempt has yet to show whether it goes on from here."""


class RewardCollapse(WeightsDetector[RewardSettings, RewardState]):
    kind = Kind.REWARD_COLLAPSE
    metrics = (REWARD,)
    version = 2
    severity = Severity.CRITICAL
    move = "stop"
    symptom_of = RUINED
    advice = (
        "Go back to a checkpoint near the reward's peak, and read some samples. Then lower the "
        "learning rate or raise the KL penalty, and check that answers are not cut off."
    )

    def restart(self, run: RunState) -> None:
        """The gain is kept, since a chain of short jobs would otherwise never have one to lose."""
        self.state = RewardState() if self.state.firing else self.state
        self.state.is_relaunched = True

    def settle(self, run: RunState) -> None:
        """With no more to come, half a window that is down and flat is enough."""
        state = self.state
        last = [point.value for point in state.window[_WINDOW // 2 :]]
        if state.best is not None and not state.firing and self._stays_down(state.best, last):
            self._report(state.best, median(last), None)

    def read(self, readings: Readings, run: RunState) -> None:
        if self.state.is_relaunched:
            self.state.is_relaunched = False
            is_far_back = (run.attempt.resumed_from or 0) <= (self.state.calm_step or 0) / 2
            if is_far_back or predecessor(run) is None:
                self.state = RewardState()
        state, series = self.state, readings.finite(REWARD)
        start = 0
        while start < len(series.values):
            size = min(1 + state.readings // _READINGS_PER_BLOCK_SIZE, _MAX_BLOCK)
            part = series.values[start : start + size - state.block_readings]
            start += len(part)
            state.block_total = sum(part, state.block_total)
            state.block_readings += len(part)
            if state.block_readings >= size:
                self._close_block(series.row(start - 1))

    def _close_block(self, row: Row) -> None:
        state = self.state
        mean = state.block_total / state.block_readings
        state.readings += state.block_readings
        state.block_total, state.block_readings = 0.0, 0
        if state.window and self._is_calm(mean):
            move = abs(mean - state.window[-1].value)
            state.noise += (move - state.noise) / min(state.blocks, _NOISE_BLOCKS)
        state.blocks += 1
        state.window = [*state.window, Point(row.step, mean)][-_WINDOW:]
        means = [point.value for point in state.window]
        level = median(means)
        if state.blocks <= _START_BLOCKS:
            state.start = level
        if state.blocks < _WINDOW:
            return
        if state.best is None:
            state.best, state.early_level = level, min(means[: _WINDOW // 2])
            state.calm_step = [each.step for each in state.window if self._is_calm(each.value)][-1]
        state.best = max(state.best, level)
        if self._is_calm(mean) and self._is_calm(level):
            state.calm_step = row.step
        else:
            state.line = quote(row)
        self._judge(state.best, means, row)

    def _collapse(self, best: float) -> float:
        """The fall from the best that counts."""
        state = self.state
        gain = best - state.start
        if gain < _MIN_FALL * abs(best):
            # A model that began well has little gain to lose, but it can lose what it came with.
            gain = abs(best)
        return max(self.settings.share * gain, _MIN_FALL * abs(best), _NOISE * state.noise)

    def _is_calm(self, value: float) -> bool:
        best = self.state.best
        return best is None or best - value <= _CALM * self._collapse(best)

    def _judge(self, best: float, means: list[float], row: Row) -> None:
        state, level = self.state, median(means)
        if state.firing:
            if self._is_calm(level):
                self.resolve(f"The reward is back at {number(level)}{at_step(row.step)}.", row)
            return
        # The oldest block of the window may be from before the fall.
        if self._stays_down(best, means[1:]):
            self._report(best, level, row)

    def _stays_down(self, best: float, means: list[float]) -> bool:
        level, half, collapse = median(means), len(means) // 2, self._collapse(best)
        regained = fmean(means[-half:]) - fmean(means[:half])
        # One block may be a little higher by luck.
        is_down = best - sorted(means)[-2] > collapse > 0 and not self._is_calm(max(means))
        return is_down and regained < _RECOVERING * (best - level)

    def _report(self, best: float, level: float, row: Row | None) -> None:
        step, best = self.state.calm_step, max(best, self.state.early_level)
        summary = (
            f"The reward has fallen from about {number(best)} to {number(level)}"
            f"{at_step(step, 'since')}, and stays down."
        )
        before = f"reward about {number(best)}{at_step(step, 'until')}"
        self.fire(summary, step, before, self.state.line, trigger=row, sound_until=step)
