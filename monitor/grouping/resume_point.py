"""Where a log's first launch took up the training: at its start, or at a checkpoint."""

from collections.abc import Iterable

from msgspec import Struct

from monitor.grouping import layout
from monitor.grouping.loss_fingerprint import OPENING_LOSSES
from monitor.model.events import Batch, Event, Failure, Launch, Progress, Unit
from monitor.model.values import EPOCH, LOSS

LOSSES_AHEAD_OF_A_BAR = 32
"""srun holds back a kilobyte of a bar's drawings, while whole lines pass at once."""
_EPOCH_ROUNDING = 0.02


class ResumePoint(Struct, omit_defaults=True):
    step: int = 0
    epoch: int = 0
    """The last epoch that was done before, for a log that counts its batches anew in each."""
    is_stated: bool = False
    """A line says that the launch resumes. Otherwise only its first steps suggest it."""
    loaded: str | None = None
    """The output folder of the checkpoint that the log names."""
    planned_steps: int | None = None
    first_loss_step: int | None = None
    first_epoch: int | None = None
    stepless_losses: int = 0
    has_bar: bool = False
    dict_epochs: list[float] = []
    """The fractional epochs of the first two stepless losses."""
    is_settled: bool = False
    """The launch has taken steps, so any later sign of a resume is another launch's."""

    @property
    def is_midway(self) -> bool:
        return self.step > 0 or self.epoch > 0

    @property
    def position(self) -> tuple[int, int]:
        """Sorts the launches of one run."""
        return self.epoch, self.step

    def absorb(self, events: Iterable[Event]) -> None:
        for event in events:
            if self.is_settled:
                return
            self.has_bar |= isinstance(event, Progress)
            if isinstance(event, Launch) and self.first_loss_step is None:
                self.step = event.resumed_from or self.step
                self.is_stated |= bool(event.checkpoint or (event.resumed_from and not event.leapt))
                if event.checkpoint:
                    self.loaded = layout.output_folder(event.checkpoint)
            elif isinstance(event, Failure):
                self.is_settled = self.is_midway
            elif isinstance(event, Progress) and event.sure:
                self._see_epoch(event.epoch, event.first_epoch)
                if not self.step and event.counter and self._dicts_began_late():
                    self.step = event.counter - 1
                if event.counter > self.step or self.epoch:
                    self._settle(event)
            elif isinstance(event, Batch) and event.leads and LOSS in event.metrics:
                rows = range(min(len(event), OPENING_LOSSES))
                if any(self._see_loss(event, row) for row in rows):
                    self._settle(event)

    def _settle(self, event: Batch | Progress) -> None:
        counts_steps = event.unit is not Unit.BATCH and not self.epoch
        self.is_settled, self.planned_steps = True, event.size if counts_steps else None

    def _see_loss(self, batch: Batch, row: int) -> bool:
        """Returns whether it is now clear where the launch began."""
        epoch = batch.epochs[row] if batch.epochs else None
        if batch.counters:
            self._see_epoch(epoch, batch.first_epoch)
            step = batch.counters[row] + (batch.unit is Unit.STEP_FROM_ZERO)
            first = self.first_loss_step = self.first_loss_step or step
            if not self.step and batch.unit is not Unit.BATCH:
                self.step = _one_before(first, step)
            return self.step > 0 or step != first
        if epoch is not None:
            first = self.first_epoch = self.first_epoch or epoch
            self.epoch = _one_before(first, epoch)
            if epoch != first:
                return True
        # A few losses may come before the bar, which is in another file.
        self.stepless_losses += 1
        if len(self.dict_epochs) < 2 and EPOCH in batch.metrics:
            self.dict_epochs.append(batch.metrics[EPOCH][row])
        return self.stepless_losses >= (LOSSES_AHEAD_OF_A_BAR if self.has_bar else OPENING_LOSSES)

    def _dicts_began_late(self) -> bool:
        """Losses ahead of the bar hide its leap, but epochs 1.95 and 2.03 are no beginning."""
        if len(self.dict_epochs) < 2:
            return False
        first, second = self.dict_epochs
        return second >= first > 2 * (second - first) + _EPOCH_ROUNDING

    def _see_epoch(self, epoch: int | None, numbered_from: int | None) -> None:
        if epoch is not None and self.first_epoch is None:
            self.first_epoch = epoch
            self.epoch = max(0, epoch - (1 if numbered_from is None else numbered_from))


def _one_before(first: int, second: int) -> int:
    """Losses at 510 and 520 go on from 500."""
    return max(0, first - (second - first)) if second > first else 0
