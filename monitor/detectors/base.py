"""What a detector declares, what it is given, and what it says."""

from collections.abc import Collection
from typing import ClassVar, Generic, Literal, TypeVar

from msgspec import Struct
from pydantic import BaseModel, ConfigDict, Field

from monitor.detectors.columns import Gap, Readings, Row
from monitor.model.alerts import Culprit, Kind, Severity
from monitor.model.run import RunState
from monitor.model.signals import Began, Live, Signal, Ticks

LOSS_TROUBLE = (
    Kind.LOSS_SCALE_COLLAPSE,
    Kind.GRADIENT_EXPLOSION,
    Kind.LOSS_SPIKE,
    Kind.DIVERGENCE,
    Kind.REWARD_COLLAPSE,
    Kind.NAN,
)
"""Any of these can lead to any other."""
RUINED = (Kind.LOSS_SCALE_COLLAPSE, Kind.DIVERGENCE, Kind.REWARD_COLLAPSE, Kind.NAN)
"""Under any of these, it is no news that other metrics look wrong too."""

Key = tuple[Kind, str | None]
"""An alert's kind and subject. A detector has one key, and raises one alert at a time."""
Move = Literal["stop", "resume"]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Switch(Table):
    """The settings that every kind of alert has."""

    enabled: bool = Field(default=True, description="Whether this kind of alert fires at all.")


class Finding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Trouble has begun, grown worse or been better explained."""

    kind: Kind
    subject: str | None = None
    severity: Severity
    summary: str
    advice: str
    move: Move | None = None
    """What to do with the job. The advice says so only while that is safe to obey."""
    evidence: tuple[str, ...] = ()
    step: int | None = None
    at: float | None = None
    culprit: Culprit | None = None
    harms_weights: bool = False
    sound_until: int | None = None
    """The last step known to be unharmed, if weights are harmed and the run has steps."""
    follows: tuple[Kind, ...] = ()
    """It joins the incident of a firing alert of one of these kinds."""
    symptom_of: tuple[Kind, ...] = ()
    """It joins their incident too, and is not sent unless it is the more severe."""
    repeat: bool = False
    """It joins the incident of the last alert with its own key."""


class Passed(Struct, frozen=True):
    """The trouble is over."""

    kind: Kind
    subject: str | None
    reason: str


class UnderWay(Struct, frozen=True):
    """A new attempt is training, which ends the trouble of the earlier ones."""

    regressed: bool = False


Shown = Row | Gap | None
"""What showed a piece of news. It puts several detectors' news in the run's own order."""
News = list[tuple[Shown, Finding | Passed | UnderWay]]

SettingsT = TypeVar("SettingsT", bound=Switch)
StateT = TypeVar("StateT", bound=Struct)


class Detector(Generic[SettingsT, StateT]):
    """Watches one run for one kind of trouble. All that it remembers is in `state`.

    What it says must not depend on where a batch ends, so it counts readings, never batches.
    """

    kind: ClassVar[Kind]
    subject: str | None = None
    settings_type: type[SettingsT]
    """Its table under `[detectors]`, which is named as the kind is."""
    state_type: type[StateT]
    version: ClassVar[int] = 1
    """Raise it when `state` changes its meaning. The detector then starts blank and catches up."""
    metrics: frozenset[str] = frozenset()
    """It is given the readings that have one of these."""
    replayable: ClassVar[bool] = False
    """It needs only what the store keeps, so it starts afresh when history is replayed."""

    def __init__(self, settings: SettingsT, news: News) -> None:
        self.settings = settings
        self.state = self.state_type()
        self.news = news

    @property
    def name(self) -> str:
        """Its state is saved under this name."""
        return type(self).__name__

    @property
    def key(self) -> Key:
        return self.kind, self.subject

    def wants(self, names: Collection[str]) -> bool:
        return not self.metrics.isdisjoint(names)

    def read(self, readings: Readings, run: RunState) -> None:
        """Readings arrived. They come ahead of the ticks of the same steps."""

    def time(self, ticks: Ticks, run: RunState) -> None:
        """Steps were timed by the log's own clock."""

    def notice(self, signal: Signal, run: RunState) -> None:
        """Any other signal arrived, except `Began`."""

    def restart(self, began: Began, run: RunState) -> None:
        """A new attempt began. It may train on other data or hardware, so norms are forgotten."""
        self.state = self.state_type()

    def moved(self, silence: float, run: RunState) -> None:
        """Live only: a step or a bar moved after that many seconds."""

    def watch(self, live: Live, run: RunState) -> None:
        """Live only: all that was written has been read."""

    def patience(self, live: Live, run: RunState) -> float | None:
        """Seconds until `watch` could say something with no new signal."""
        return None

    def settle(self, run: RunState) -> None:
        """Training is over, so no later line will end a doubt. This may be called again."""

    def conclude(self, run: RunState) -> None:
        """Nothing more will come, from any file."""

    def report(self, finding: Finding, shown_by: Shown = None) -> None:
        self.news.append((shown_by, finding))

    def clear(self, reason: str, shown_by: Shown = None) -> None:
        self.news.append((shown_by, Passed(self.kind, self.subject, reason)))
