"""Where a file's first launch took up the training: at its start, or at a checkpoint."""

from collections.abc import Sequence

from msgspec import Struct

from monitor.grouping import layout
from monitor.grouping.loss_fingerprint import OPENING
from monitor.model.events import Event, Launch, Progress, Reading
from monitor.model.values import LOSS


class ResumePoint(Struct, omit_defaults=True):
    step: int = 0
    """The one that it resumed from."""
    loaded: str | None = None
    """The output folder of the checkpoint that it names."""
    planned_steps: int | None = None
    first_loss_step: int | None = None
    stepless_losses: int = 0
    is_settled: bool = False
    """Steps have been taken, so whatever resumes from here on is a later launch."""

    def absorb(self, events: Sequence[Event]) -> bool:
        """Whether there was news of a resume."""
        if self.is_settled:
            return False
        before = (self.step, self.loaded)
        for event in events:
            if isinstance(event, Launch) and self.first_loss_step is None:
                self.step = event.resumed_from or self.step
                if event.checkpoint:
                    self.loaded = layout.output_folder(event.checkpoint)
            elif isinstance(event, Reading | Progress) and self._settles(event):
                self.is_settled, self.planned_steps = True, event.total_steps
                return self.step > 0
        return self.step > 0 and (self.step, self.loaded) != before

    def _settles(self, event: Reading | Progress) -> bool:
        if isinstance(event, Progress):
            return event.sure and event.step > self.step
        if LOSS not in event.metrics:
            return False
        if event.step is None:
            # A few may come before the bar, which is in another file.
            self.stepless_losses += 1
            return self.stepless_losses >= OPENING
        first = self.first_loss_step = self.first_loss_step or event.step
        if not self.step and event.step > first:
            # Nothing was said, but losses at 510 and 520 go on from step 500.
            self.step = max(0, first - (event.step - first))
        return bool(self.step) or event.step != first
