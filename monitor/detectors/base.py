"""What a detector is given, and what it says."""

from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

from msgspec import Struct

from monitor.detectors.tuning import Tuning
from monitor.model.alerts import Kind, Severity
from monitor.model.run import RunState
from monitor.model.signals import Began, Live, Record, Signal, Tick

LOSS_TROUBLE = (Kind.LOSS_SCALE_COLLAPSE, Kind.LOSS_SPIKE, Kind.DIVERGENCE, Kind.NAN)
"""Any of these can lead to any other."""


class Finding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Trouble has begun, grown worse or been better explained."""

    kind: Kind
    severity: Severity
    summary: str
    advice: str
    evidence: tuple[str, ...] = ()
    step: int | None = None
    at: float | None = None
    harms_weights: bool = False
    sound_until: int | None = None
    """The last step known to be unharmed, if weights are harmed and the run has steps."""
    follows: tuple[Kind, ...] = ()
    """It joins the incident of a firing alert of one of these kinds."""
    repeat: bool = False
    """It joins the incident of the last alert of its own kind."""


class Passed(Struct, frozen=True):
    """The trouble is over."""

    kind: Kind
    reason: str


News = list[tuple[Signal | None, Finding | Passed]]
"""Each with the signal that showed it, which puts several detectors' news in the run's order."""


class Stretch(Struct):
    """Records and Ticks with nothing else between, sorted once for all detectors."""

    signals: Sequence[Signal]
    records: list[Record]
    ticks: list[Tick]
    losses: list[Record]
    """The records whose training loss is a measurement: finite, and not the 0 that hides a NaN."""
    evaluations: list[Record]
    moving_target: bool
    """The loss need not fall or be positive: see `objective.py`."""


StateT = TypeVar("StateT", bound=Struct)


class Detector(Generic[StateT]):
    """Watches one run for one kind of trouble. All that it remembers is in `state`.

    What it says must not depend on where a stretch ends: it counts readings, never batches.
    """

    kind: ClassVar[Kind]
    judges_values: ClassVar[bool] = False
    """It needs only what the store keeps, so it starts afresh when history is replayed."""
    version: ClassVar[int] = 1
    """Raise it when `state` changes its meaning. The detector then starts blank and catches up."""
    blank: type[StateT]

    def __init__(self, tuning: Tuning, news: News) -> None:
        self.tuning = tuning
        self.state = self.blank()
        self._news = news

    def scan(self, stretch: Stretch, run: RunState) -> None:
        """Readings and steps arrived."""

    def notice(self, signal: Signal, run: RunState) -> None:
        """Any other signal arrived, except `Began`."""

    def restart(self, began: Began, run: RunState) -> None:
        """A new attempt began. It may train on other data or hardware, so norms are forgotten."""
        self.state = self.blank()

    def moved(self, silence: float, run: RunState) -> None:
        """Live only: a step or a bar moved after that many seconds."""

    def watch(self, live: Live, run: RunState) -> None:
        """Live only: all that was written has been read."""

    def patience(self, live: Live, run: RunState) -> float | None:
        """Seconds until `watch` could say something with no new signal."""
        return None

    def settle(self, run: RunState) -> None:
        """Training is over, so no later line will end a doubt. May be called again."""

    def conclude(self, run: RunState) -> None:
        """Nothing more will come, from any file."""

    def report(self, finding: Finding, shown_by: Signal | None = None) -> None:
        self._news.append((shown_by, finding))

    def clear(self, reason: str, shown_by: Signal | None = None) -> None:
        self._news.append((shown_by, Passed(self.kind, reason)))
