"""Makes steps out of what a log prints, always as `step = offset + scale * counter`.

| the counter | its map |
| --- | --- |
| is printed, and only rises | offset 0 and scale 1 |
| is printed, and starts again with each epoch | a new offset for each epoch |
| is the number of a Trainer's dict | the logging interval as scale, and a new offset at a leap |
"""

import math
from typing import Self

from msgspec import Struct, field, structs

from monitor.model.config import RunConfig
from monitor.model.events import GLOBAL_UNITS, Batch, Unit
from monitor.model.values import EPOCH, LOSS

_EPOCHS_KEPT = 3
_LINES_IN_A_LONG_EPOCH = 20
_NEAR_THE_FIRST_LOSS = 0.2
_ANOTHER_SCALE = 1.5
"""A loss this many times the first is another model's, or another target's."""
PRINTED_PRECISION = {EPOCH: 6e-3, LOSS: 6e-5}
"""How far the Trainer's rounding may move a value."""


class StepMap(Struct, omit_defaults=True):
    """The segment of the map that the last row lay on."""

    offset: int = 0
    scale: int = 1
    counter: int | None = None

    def step_at(self, counter: int) -> int:
        return self.offset + self.scale * counter


class PrintedCounter(StepMap):
    """Follows one file's counter through one attempt, and fits the offset to its epochs."""

    stride: int = 0
    size: int | None = None
    per_epoch: bool | None = None
    """Whether the counter starts again with each epoch; None until the first epoch has ended."""
    is_global: bool = False
    """It ran on after a long epoch, so it can only fall in a new attempt."""
    epoch: int | None = None
    epochs: int | None = None
    """The 10 of the last `Epoch 3/10`, since an epoch's summary may leave it out."""
    first_epoch: int = 1
    epoch_length: int | None = None
    offsets: dict[int, int] = {}
    """The offsets of the last few epochs are kept for lines that arrive late."""
    epoch_was_summed_up: bool = False
    """A line with an epoch and no counter has come since the last row."""
    opening: tuple[int, float] | None = None
    """The counter and the loss of the first row that had both."""
    loss: float = 0.0
    """The loss of the last row."""

    def for_next_attempt(self) -> "PrintedCounter":
        """A relaunched script counts as it did before, if epoch numbers have shown how."""
        after = PrintedCounter(first_epoch=self.first_epoch, is_global=self.is_global)
        if self.epoch is not None:
            after.per_epoch, after.epoch_length = self.per_epoch, self.epoch_length
        return after

    def look_up(self, batch: Batch, row: int, counter: int) -> int:
        """The step of a row that does not move the counter, such as an evaluation."""
        if batch.unit in GLOBAL_UNITS:
            return counter + (batch.unit is Unit.STEP_FROM_ZERO)
        if self.offset and counter > max(self.epoch_length or 0, self.counter or 0) + self.stride:
            return counter  # No epoch is that long, so this line gives the run's own step.
        return self.offsets.get(batch.epochs[row] if batch.epochs else -1, self.offset) + counter

    def after(self, batch: Batch, row: int, counter: int, *, may_wrap: bool) -> tuple[int, Self]:
        """The row's step, and the map as it is if the row is accepted.

        With `may_wrap`, a counter that falls may have begun an epoch that has no number.
        """
        later = structs.replace(self)
        return later._advance(batch, row, counter, may_wrap), later

    def _advance(self, batch: Batch, row: int, counter: int, may_wrap: bool) -> int:
        if batch.unit in GLOBAL_UNITS:
            if not self.per_epoch:
                self.move_to(batch, row, counter, self.counter)
            return self.look_up(batch, row, counter)
        epoch, before = batch.epochs[row] if batch.epochs else None, self.counter
        self.learn_numbering(batch, epoch)
        if epoch is not None and self._counts_epochs(epoch, counter):
            self.per_epoch, self.epoch = False, epoch
        elif batch.unit is Unit.BATCH and self.per_epoch is None:
            self.per_epoch = True
        if epoch is not None and epoch != self.epoch:
            self._enter(epoch, counter, batch)
            before = None if self.per_epoch else before
        elif may_wrap and self._starts_next_epoch(batch, row, counter):
            self._add_epochs(1, counter, batch)
            self.epoch = self.epoch if self.epoch is None or batch.epochs else self.epoch + 1
            self.offsets = {}
        self.move_to(batch, row, counter, before)
        return self.step_at(counter)

    def move_to(self, batch: Batch, row: int, counter: int, before: int | None) -> None:
        """Moves on within an epoch, from the counter `before`."""
        if before is not None and counter > before:
            self.stride = counter - before
        self.counter, self.size, self.epoch_was_summed_up = counter, batch.size, False
        self.epochs = batch.planned_epochs or self.epochs
        if LOSS in batch.metrics:
            self.loss = batch.metrics[LOSS][row]
            self.opening = self.opening or (counter, self.loss)

    def learn_numbering(self, batch: Batch, epoch: int | None) -> None:
        if (first := 0 if epoch == 0 else batch.first_epoch) is not None:
            self.first_epoch = first

    def steps_missed(self, later: "PrintedCounter") -> int:
        """The steps before a log that opens in a late epoch, once `later` shows it per-epoch."""
        if self.per_epoch is not None or not later.per_epoch or self.epoch is None:
            return 0
        return max(0, self.epoch - self.first_epoch) * (self.size or 0)

    def planned_epochs(self, batch: Batch, config: RunConfig) -> int | None:
        """Of 25 epochs from 0, some scripts print `0/25` and some `0/24`. Settings tell which."""
        printed, stated = batch.planned_epochs or self.epochs, config.epochs
        epochs = printed if printed and printed + 1 != stated else stated
        return int(epochs) if epochs and float(epochs).is_integer() else None

    def planned_steps(self, batch: Batch, config: RunConfig) -> int | None:
        """The run's total. In `Epoch 1, Step 7/1000`, the 1000 may be only one epoch's."""
        size, epochs = batch.size, self.planned_epochs(batch, config)
        if not size and self.per_epoch and self.epoch is not None and epochs:
            size = self.epoch_length
        is_total = self.epoch is None or size in (config.total_steps, config.max_steps)
        is_per_epoch = not is_total if self.per_epoch is None else self.per_epoch
        if not size or batch.unit in GLOBAL_UNITS or not is_per_epoch:
            return size
        if not epochs:
            return None
        if self.epoch is None:
            stated = config.total_steps or 0  # It may cut the last epoch short.
            return stated if size * (epochs - 1) < stated < size * epochs else size * epochs
        return self.step_at(size * max(epochs - self.epoch + self.first_epoch, 1))

    @property
    def is_at_the_end(self) -> bool:
        """The epoch, or the run if the counter is the run's, has no room for another line."""
        end = self.size or (self.epoch_length if self.per_epoch else None)
        return end is not None and (self.counter or 0) + self.stride >= end

    def unrounded(self, counters: list[int], rounded_to: int) -> list[int]:
        """Lines that all say `12K` are at different steps, which the stride so far tells."""
        exact, last, stride = [], self.counter, self.stride
        for printed in counters:
            guesses = () if last is None else (last + (stride or 1), last + 1)
            counter = next((g for g in guesses if abs(g - printed) <= rounded_to / 2), printed)
            stride = counter - last if last is not None and counter > last else stride
            exact.append(last := counter)
        return exact

    def _enter(self, epoch: int, counter: int, batch: Batch) -> None:
        if epoch in self.offsets:
            self.offset = self.offsets[epoch]
        elif self.epoch is None or self.counter is None or epoch < self.epoch:
            if self.per_epoch is None and _is_early_for_its_epoch(counter, epoch, batch):
                self.per_epoch = True
            done = max(0, epoch - self.first_epoch) if self.per_epoch else 0
            self.offset, self.offsets = done * (batch.size or self.epoch_length or 0), {}
        else:
            last, stride = self.counter, self.stride
            self.is_global |= _LINES_IN_A_LONG_EPOCH * stride < last < counter <= last + stride
            repeats = counter == last and (not stride or counter == self.size)
            self.per_epoch = (self.per_epoch or counter < last or repeats) and not self.is_global
            if self.per_epoch:
                self._add_epochs(epoch - self.epoch, counter, batch)
        self.epoch = epoch
        self.offsets = dict([*self.offsets.items(), (epoch, self.offset)][-_EPOCHS_KEPT:])

    def _add_epochs(self, epochs: int, counter: int, batch: Batch) -> None:
        last = self.counter or 0
        if counter == 0 and batch.unit is not Unit.BATCH:
            last += 1 if self.size else self.stride or 1  # Batch 0 needs a step of its own.
        self.per_epoch, self.epoch_length = True, max(self.size or 0, last)
        self.offset += epochs * self.epoch_length

    def _starts_next_epoch(self, batch: Batch, row: int, counter: int) -> bool:
        """Whether a counter that falls, with no new epoch number beside it, is a new epoch."""
        last, is_known = self.counter or 0, batch.unit is Unit.BATCH or self.per_epoch
        # An epoch's last line may be out of stride, as 250 is after 240.
        first = self.opening[0] if self.opening and last == self.size else 1
        is_at_the_start = counter <= max(self.stride, 1, first, last // 2 if is_known else 0)
        if counter >= last or not is_at_the_start or (batch.epochs and batch.planned_epochs != 1):
            return False
        is_whole_epoch = self.is_at_the_end and last <= (self.size or self.epoch_length or 0)
        if self.epoch_was_summed_up or (batch.unit is Unit.BATCH and is_whole_epoch):
            return True
        if LOSS not in batch.metrics or self.opening is None:
            return bool(is_known)
        is_whole_epoch &= batch.size == self.size
        if (self.size or self.epoch_length) and not (is_whole_epoch or batch.unit is Unit.BATCH):
            return False
        # A new training starts with the loss that this one started with, and a new epoch does not.
        loss = batch.metrics[LOSS][row]
        if math.isfinite(loss) and not math.isfinite(self.loss):
            return not math.isclose(loss, self.opening[1], rel_tol=_NEAR_THE_FIRST_LOSS)
        if not is_known and loss > _ANOTHER_SCALE * max(self.loss, self.opening[1]) > 0:
            return False
        from_last, from_opening = abs(loss - self.loss), abs(loss - self.opening[1])
        return from_last <= 2 * from_opening

    def _counts_epochs(self, epoch: int, counter: int) -> bool:
        """Whether the counter moves in step with the epochs, as a bar over the epochs does."""
        if self.counter is None or self.offset or counter < 2 or abs(counter - epoch) > 1:
            return False
        if self.epoch is None:
            return not self.per_epoch and counter >= self.counter
        return counter - self.counter == epoch - self.epoch > 0


def _is_early_for_its_epoch(counter: int, epoch: int, batch: Batch) -> bool:
    """`Epoch 8/10, 5/900` opens a resumed log, and no count of all steps could be that low."""
    if not (batch.size and batch.planned_epochs):
        return False
    return epoch > 1 and 2 * counter * batch.planned_epochs < batch.size * (epoch - 1)


class DictRule(Struct, frozen=True):
    """Where a Trainer prints its dicts, as far as `logging_interval` can tell."""

    interval: int | None = None
    first_step: bool = False
    """Step 1 is logged as well."""
    origin: int = 0
    """The step that the attempt resumed from."""
    total: int | None = None
    by_count: bool = False
    """The dicts come out of a buffer, so the nearest bar says nothing about them."""
    eval_interval: int | None = None


class DictCounter(StepMap):
    """Counts one attempt's loss dicts. It is cheap to run again over the stored records."""

    scale: int = 0
    """This is 0 for as long as the logging interval is unknown."""
    rule: DictRule = field(default_factory=DictRule)
    step: int | None = None
    last_dict: dict[str, float] = {}
    eval_step: int | None = None
    eval_epoch: float | None = None

    def follow(self, rule: DictRule) -> None:
        """Goes on as if the dicts so far had been placed by this rule."""
        self.rule, self.scale, dicts = rule, rule.interval or 0, self.counter or 0
        if rule.by_count and dicts:
            self.counter = 0
            self.pass_through(None)
            self.pass_through(self.step_in(dicts), dicts)
        self.pass_through(self.step)

    def pass_through(self, step: int | None, dicts: int = 0) -> None:
        """Counts so many more dicts, and fits the offset so that the last of them is at `step`."""
        self.counter, self.step = (self.counter or 0) + dicts, step
        last = self.rule.origin if step is None else step
        if self.scale:
            intervals = last // self.scale - (last == 0 and self.rule.first_step)
            self.offset = self.scale * (intervals - self.counter)

    def step_in(self, dicts: int) -> int | None:
        """The step that is so many loss dicts ahead, if none goes missing."""
        if not self.scale:
            return None
        step, total = max(1, self.step_at((self.counter or 0) + dicts)), self.rule.total or 0
        is_closing = (self.step or self.rule.origin) < total < step < total + self.scale
        return total if is_closing else step

    def advance(self, metrics: dict[str, float], bar: int | None) -> int | None:
        """The step of the next dict, which was printed while the training bar stood at `bar`."""
        epoch, bar = metrics.get(EPOCH), None if self.rule.by_count else bar
        if LOSS not in metrics:
            self.eval_step, self.eval_epoch = self._evaluation_step(bar, epoch), epoch
            return self.eval_step
        if not is_second_print(metrics, self.last_dict):
            self.pass_through(self._loss_step(bar), 1)
            self.last_dict = metrics
        return self.step

    def step_of_epoch(self, epoch: float | None) -> int | None:
        """A rough step, in proportion to the last dict's: an epoch may have just two decimals."""
        if epoch is None or not self.last_dict.get(EPOCH) or self.step is None:
            return None
        step = self.step * epoch / self.last_dict[EPOCH]
        return round(step) if math.isfinite(step) and 0 <= step < 1e15 else None

    def _loss_step(self, bar: int | None) -> int | None:
        expected = self.step_in(1)
        if expected is None:
            return None if bar is None else max(bar, (self.step or self.rule.origin) + 1)
        if bar is None or bar <= expected:
            return expected  # tqdm skips redraws, so the bar may be a little behind.
        # A bar far past a multiple of the interval means that the dict sat in a buffer.
        is_exact = bar == self.rule.total or self.scale <= 2
        return bar if is_exact else (bar + 1) // self.scale * self.scale

    def _nearest_possible(self, step: int, epoch: float | None) -> int:
        """An epoch stands for a range of steps, since it and the last dict's were rounded."""
        last = self.last_dict.get(EPOCH, 0.0)
        if epoch is None or self.step_of_epoch(epoch) is None or last <= 2 * _rounding(last):
            return step
        low = (self.step or 0) * (epoch - _rounding(epoch)) / (last + _rounding(last))
        high = (self.step or 0) * (epoch + _rounding(epoch)) / (last - _rounding(last))
        nearest = min(max(step, math.ceil(low)), math.floor(high))
        # The epoch of a streamed data set is no measure of steps, hence these bounds.
        return nearest if max(low, self.step or 0) <= nearest <= (self.step_in(1) or step) else step

    def _evaluation_step(self, bar: int | None, epoch: float | None) -> int | None:
        rule, next_loss = self.rule, self.step_in(1)
        if self.step is None and not epoch and next_loss and (bar is None or bar >= next_loss):
            return rule.origin  # It came before training, and sat in a buffer.
        if bar is None:
            return next_loss and self._evaluation_by_epoch(epoch)
        # A quick bar may be behind the evaluation, and one beside a buffer's flush ahead of it.
        step, every = max(bar, self.step or 0), rule.eval_interval or 0
        return self._nearest_possible(step + (every > 2 and (step + 1) % every == 0), epoch)

    def _evaluation_by_epoch(self, epoch: float | None) -> int | None:
        every, guess = self.rule.eval_interval, self.step_of_epoch(epoch)
        if epoch in (None, self.last_dict.get(EPOCH)):
            guess = self.step
        before = self.rule.origin if self.eval_step is None else self.eval_step
        if self.eval_step is not None and epoch == self.eval_epoch and guess == self.step:
            return max(before, self.step or 0)
        if every and (guess is None or abs(guess - before - every) <= every / 2):
            guess = (before // every + 1) * every
        if guess is None:
            return None
        return min(max(guess, before + 1, self.step or 0), self.rule.total or guess + before + 1)


def is_second_print(metrics: dict[str, float], before: dict[str, float]) -> bool:
    """LLaMA-Factory prints a shorter dict of its own beside each of the Trainer's."""
    if not before or metrics.keys() == before.keys():
        return False
    shared = metrics.keys() & before.keys()
    return len(shared) > 1 and all(
        math.isclose(
            metrics[name], before[name], rel_tol=1e-3, abs_tol=PRINTED_PRECISION.get(name, 0)
        )
        or (math.isnan(metrics[name]) and math.isnan(before[name]))
        for name in shared
    )


def _rounding(epoch: float) -> float:
    """Transformers 4 rounds an epoch to two places, and Transformers 5 to four digits."""
    return 0.005 if round(epoch, 2) == epoch else 5e-4 * epoch
