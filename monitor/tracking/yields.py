"""What tracking hands on: signals for the detectors at once, rows for the store afterwards."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from monitor.model.run import Checkpoint
from monitor.model.signals import Record, Signal
from monitor.model.stored import RunEvent


class Yield(Struct):
    records: list[Record] = []
    events: list[RunEvent] = []
    checkpoints: dict[str, Checkpoint] = {}
    recount: set[int] = set()
    """Attempts whose counted records need their steps worked out again."""
    sift: bool = False
    """Some stored values have proved to be copies."""
    replay: bool = False
    """The past has changed, so the stored records must go through the detectors again."""
    stepped: bool = False
    """Training went further, or a new attempt began."""
    moved: bool = False
    """Something else showed life, such as an evaluation bar."""


class Outlet:
    """Batches records and ticks, which are nearly all signals, and sends any other alone."""

    def __init__(self, observe: Callable[[Sequence[Signal]], None]) -> None:
        self._observe = observe
        self.stretch: list[Signal] = []
        self.pending = Yield()

    def flush(self) -> None:
        """Call before changing anything that the detectors may read from the run."""
        if self.stretch:
            stretch, self.stretch = self.stretch, []
            self._observe(stretch)

    def send(self, signal: Signal) -> None:
        self.flush()
        self._observe([signal])

    def take(self) -> Yield:
        self.flush()
        taken, self.pending = self.pending, Yield()
        return taken
