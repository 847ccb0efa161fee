"""A sudden jump in the training loss, told at once and resolved when the loss is back.

Misses a slow climb, which is `divergence`, and all but a huge spike early on or in a loss that need
not fall. Resembles a hard batch, so a jump must dwarf the run's earlier ones, and a lone reading
must be twice as high.
"""

from math import inf

from msgspec import Struct, field

from monitor.detectors.base import State, WeightsDetector
from monitor.detectors.columns import Readings, Row
from monitor.detectors.learning.loss_level import LossLevel, RiseSettings, is_warm_restart
from monitor.detectors.samples import Point
from monitor.detectors.wording import at_step, number, quote
from monitor.model.alerts import Kind
from monitor.model.run import RunState
from monitor.model.values import EPOCH, LEARNING_RATE, LOSS

_MIN_READINGS = 3
# The first steps of training are wild, and show too little of the hard batches.
_MIN_STEP = 30
_MIN_EPOCH = 3
# While the rate warms up, they last this long, and a spike must be twice any reading so far.
_WILD_STEPS = 100
_FEW_READINGS = 6
# With fewer readings than this, the noise is only roughly known, so the ceiling is higher.
_SURE_READINGS = 24
# A spike must be this many times the highest jump that was no spike.
_OVER_USUAL_JUMP = 2
# One reading alone must rise this many times as far as the ceiling, and as the highest jump,
_LONE_OVER_CEILING = 2
_LONE_OVER_USUAL_JUMP = 6
# or else this many times further out of the noise than a spike must.
_LONE_OVER_NOISE = 8
# Batches grouped by length make a saw-tooth, whose top comes once in this many steps.
_WINDOW_STEPS = 50
# The highest jump shrinks by this factor with each reading, so it halves in 1,400 of them.
_MEMORY = 0.9995
# Where the usual limit cannot be known, a reading is a spike at this many times the largest so far,
_HUGE = 10
# or at this many in a loss that need not fall. It must also be over 1, since such a loss may be ~0.
_HUGE_IF_MOVING = 50
# Past the first steps this many times is enough, however roughly the noise is known.
_HUGE_LATER = 3
# With each epoch a running mean starts again from a few batches, and unshuffled data from its top.
# So a jump in an epoch's first fifth, up to three readings, must be huge or last longer.
_OPENING_SHARE = 0.2
_RECENT_READINGS = 18
_LASTING_READINGS = 8


class _Jump(Struct):
    step: int | None
    line: str
    sound_until: int | None
    peak: Point
    opens_epoch: bool
    readings: int = 0

    def summary(self, level: float) -> str:
        onset = "" if self.peak.step == self.step else f"{at_step(self.step)}, and went"
        peak = f"{number(self.peak.value)}{at_step(self.peak.step)}"
        return f"Loss jumped{onset} from about {number(level)} to {peak}."


class SpikeState(State):
    loss: LossLevel = field(default_factory=LossLevel)
    ceiling: float | None = None
    rough: bool = False
    """Only a huge reading passes the ceiling, so one is enough."""
    top: float | None = None
    """The highest reading of the block that is filling."""
    largest: float = 0.0
    highest_jump: float = 0.0
    """The highest rise above the level that was no spike."""
    earlier: tuple[float, float] | None = None
    """The level and the highest jump of the attempt before, until this one's level is known."""
    window: int = 0
    tops: tuple[float, float] = (0.0, 0.0)
    """The highest readings of the last `_WINDOW_STEPS`, and of those that are still filling."""
    step: int | None = None
    epochs: list[float] = []
    """The epochs of the last readings before the batch that is being read."""
    jump: _Jump | None = None

    @property
    def tail(self) -> float:
        """How many times higher than those so far the jumps to come may be.

        A loss that jumps by multiples of its level has a long tail, which few readings hide.
        """
        unseen = _SURE_READINGS / max(self.loss.readings, _SURE_READINGS / 2)
        return 1 + unseen * self.highest_jump / (abs(self.loss.level) or inf)


class LossSpike(WeightsDetector[RiseSettings, SpikeState]):
    kind = Kind.LOSS_SPIKE
    metrics = (LOSS,)
    version = 4
    symptom_of = (Kind.DIVERGENCE, Kind.NAN, Kind.REWARD_COLLAPSE, Kind.RESUME_REGRESSION)
    advice = (
        "Often a bad batch, or a learning rate near its limit. Watch the gradient norm; if the "
        "loss stays up, resume from before the spike with other data or a lower rate."
    )

    def restart(self, run: RunState) -> None:
        old = self.state
        earlier = old.earlier or (old.loss.level, old.highest_jump)
        self.state = SpikeState(LossLevel(peak_rate=old.loss.peak_rate), earlier=earlier)

    def read(self, readings: Readings, run: RunState) -> None:
        state, moving = self.state, readings.moving_target
        series = readings.finite(LOSS) if moving else readings.measured()
        loss, values, start = state.loss, series.values, 0
        while start < len(values):
            part, gate = values[start : start + (1 if state.jump else loss.room)], self._gate()
            if (top := max(part)) > gate:
                part = part[: next(i for i, value in enumerate(part) if value > gate) or 1]
                top = max(part)
            start += len(part)
            if top > gate and self._judge(top, series.row(start - 1)):
                continue
            state.step = series.step(start - 1)
            state.top = top = top if state.top is None else max(state.top, top)
            if loss.add(part):
                self._set_ceiling(top, series.row(start - 1), moving)
        state.epochs += readings.metrics.get(EPOCH, ())[-_RECENT_READINGS:]
        del state.epochs[:-_RECENT_READINGS]

    def _gate(self) -> float:
        """Readings up to this need no closer look."""
        if self.state.jump:
            return -inf
        return inf if self.state.ceiling is None else self.state.ceiling

    def _set_ceiling(self, top: float, row: Row, moving_target: bool) -> None:
        state, loss = self.state, self.state.loss
        state.top, state.largest = None, max(state.largest, top, -min(loss.block))
        if loss.medians:
            remembered = state.highest_jump * _MEMORY**loss.filled
            state.highest_jump = max(remembered, top - loss.level)
        if row.step is not None:
            self._note_top(top, row.step // _WINDOW_STEPS)
        rate = row.get(LEARNING_RATE)
        warms_up = rate is not None and (rate == 0 or rate > loss.peak_rate)
        loss.close_block(row)
        if state.earlier and loss.readings >= _MIN_READINGS:
            (level, jump), state.earlier = state.earlier, None
            # A loss that goes on at the same level has the same hard batches.
            if abs(loss.level - level) <= max(self.settings.rise * abs(level), jump):
                state.highest_jump = max(state.highest_jump, jump)
        is_late = row.step is None or row.step >= _MIN_STEP or (row.get(EPOCH) or 0) >= _MIN_EPOCH
        state.rough = loss.readings < _MIN_READINGS or loss.signed or not is_late or moving_target
        if state.rough:
            huge = _HUGE_IF_MOVING if moving_target or loss.signed else _HUGE
            needed = _MIN_READINGS if moving_target else _MIN_READINGS - 1
            state.ceiling = max(huge * state.largest, 1) if loss.readings >= needed else None
        else:
            rise = self.settings.significant_rise(loss.level, loss.noise, loss.start)
            noise = loss.noise if loss.readings >= _FEW_READINGS else loss.noise_with_trend
            unusual = max(1, _SURE_READINGS / loss.readings) * self.settings.noise * noise
            limit = max(rise, unusual, _OVER_USUAL_JUMP * state.highest_jump * state.tail)
            state.ceiling = max(loss.level + limit, max(state.tops) + limit / 3)
            if warms_up and (row.step or inf) < _WILD_STEPS:
                state.ceiling = max(state.ceiling, _OVER_USUAL_JUMP * state.largest)
            state.ceiling = min(state.ceiling, _highest_ceiling(state))

    def _note_top(self, top: float, window: int) -> None:
        state = self.state
        older, newer = state.tops
        if window == state.window:
            state.tops = older, max(newer, top)
        else:
            state.tops = newer if window == state.window + 1 else 0.0, top
        state.window = window

    def _judge(self, value: float, row: Row) -> bool:
        """Whether the reading belongs to a jump, and so says nothing of the usual level."""
        state, loss = self.state, self.state.loss
        rise, limit = value - loss.level, (state.ceiling or 0) - loss.level
        jump = state.jump
        back = limit / 3 if state.firing else limit / 2
        if state.rough:
            # A rough ceiling rests on the largest reading ever, which may dwarf today's level.
            back = min(back, max(_HUGE * abs(loss.level), _OVER_USUAL_JUMP * state.highest_jump, 1))
        if jump and rise <= back:
            if state.firing:
                self.resolve(f"Loss is back at {number(value)}{at_step(row.step)}.", row)
            else:
                state.highest_jump = max(state.highest_jump, jump.peak.value - loss.level)
            state.jump = None
            return False
        if jump is None:
            if not state.rough and is_warm_restart(row, loss.rate, loss.peak_rate):
                state.ceiling = state.top = None
                loss.block, loss.filled, loss.medians = [], 0, []
                return False
            peak, opens_epoch = Point(row.step, value), self._opens_epoch(row)
            jump = state.jump = _Jump(row.step, quote(row), state.step, peak, opens_epoch)
        jump.readings += 1
        if is_higher := value > jump.peak.value:
            jump.peak = Point(row.step, value)
        lone = max(_LONE_OVER_CEILING * limit, _LONE_OVER_USUAL_JUMP * state.highest_jump)
        is_sure = state.rough or jump.readings > 1 or rise > lone or self._is_extreme(rise)
        if jump.opens_epoch and value < _HUGE * loss.level:
            is_sure = jump.readings >= _LASTING_READINGS
        if is_higher if state.firing else is_sure:
            summary, sound = jump.summary(loss.level), jump.sound_until
            self.fire(summary, jump.step, jump.line, row, trigger=row, sound_until=sound)
        return True

    def _opens_epoch(self, row: Row) -> bool:
        own = row.rows.metrics.get(EPOCH, ())[: row.index + 1]
        epochs = [*self.state.epochs, *own[-_RECENT_READINGS:]][-_RECENT_READINGS:]
        # Of short epochs only the second is excused, since it shows how the later ones will open.
        if not own or set(epochs) != {own[-1] - 1, own[-1]}:
            return False
        return epochs.count(own[-1]) <= _OPENING_SHARE * epochs.count(own[-1] - 1)

    def _is_extreme(self, rise: float) -> bool:
        loss = self.state.loss
        usual = max(self.settings.noise * loss.noise_with_trend, self.state.highest_jump)
        is_unheard_of = loss.level + rise > _highest_ceiling(self.state)
        return is_unheard_of or (
            loss.readings >= _SURE_READINGS and rise > _LONE_OVER_NOISE * usual
        )


def _highest_ceiling(state: SpikeState) -> float:
    """The noise of a few readings may be overrated, but must not hide a huge spike."""
    is_short = _MIN_READINGS < state.loss.readings < _SURE_READINGS
    return max(_HUGE_LATER * state.tail * state.largest, 1) if is_short else inf
