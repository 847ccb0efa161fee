"""What a detector declares, what it is given, and what it says."""

from collections.abc import Container
from typing import Any, ClassVar, Generic, Literal, TypeVar, get_args

from msgspec import Struct, structs
from pydantic import BaseModel, ConfigDict, Field

from monitor.detectors.columns import Readings, Row, Tick
from monitor.detectors.wording import quote
from monitor.model.alerts import Culprit, Kind, Severity
from monitor.model.events import Cause
from monitor.model.run import RunState
from monitor.model.signals import Live, Signal, Ticks

RUINED = (Kind.LOSS_SCALE_COLLAPSE, Kind.DIVERGENCE, Kind.REWARD_COLLAPSE, Kind.NAN)
"""Under any of these, it is no news that other metrics look wrong too."""
LOSS_TROUBLE = (*RUINED, Kind.GRADIENT_EXPLOSION, Kind.LOSS_SPIKE)
"""Any of these can lead to any other."""
SCHEDULED = (Cause.TIME_LIMIT, Cause.PREEMPTED)
"""The scheduler ends healthy jobs for these causes."""

Key = tuple[Kind, str | None]
"""An alert's kind and subject. A detector has one key, and raises one alert at a time."""
Move = Literal["stop", "resume"]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Switch(Table):
    """The settings that every kind of alert has."""

    enabled: bool = Field(default=True, description="Whether this kind of alert fires at all.")


class State(Struct, omit_defaults=True, kw_only=True):
    """A detector keeps all that it remembers in a subclass of this, which is saved with the run."""

    firing: bool = False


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
    earlier_attempt: int | None = None
    """The attempt that it is about, if that is not the newest."""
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


class Resolution(Struct, frozen=True):
    """The trouble is over."""

    kind: Kind
    subject: str | None
    reason: str


class UnderWay(Struct, frozen=True):
    """A new attempt is training, which ends the trouble of the earlier ones."""

    regressed: bool = False


Trigger = Row | Tick | None
"""What brought a verdict about. It puts several detectors' verdicts in the run's own order."""
Verdicts = list[tuple[Trigger, Finding | Resolution | UnderWay]]

SettingsT = TypeVar("SettingsT", bound=Switch)
StateT = TypeVar("StateT", bound=State)


class Detector(Generic[SettingsT, StateT]):
    """Watches one run for one kind of trouble.

    Its settings are the table under `[detectors]` that is named as its kind is. What it says must
    not depend on where a batch ends, so it counts readings, never batches. The newest attempt of
    the `run` that it is given is the one that the signal is about.
    """

    kind: ClassVar[Kind]
    subject: str | None = None
    metrics: Container[str] = ()
    """It is given the readings that have one of these."""
    replayable: ClassVar[bool] = False
    """It needs only what the store keeps, so it starts afresh when history is replayed."""
    version: ClassVar[int] = 1
    """Raise it when `state` changes its meaning. The detector then starts blank and catches up."""

    # Its findings have these fields, unless `fire` is given others.
    severity: ClassVar[Severity] = Severity.WARNING
    advice: ClassVar[str] = ""
    move: ClassVar[Move | None] = None
    harms_weights: ClassVar[bool] = False
    follows: ClassVar[tuple[Kind, ...]] = ()
    symptom_of: ClassVar[tuple[Kind, ...]] = ()

    settings_type: type[SettingsT]
    state_type: type[StateT]

    def __init_subclass__(cls) -> None:
        cls.settings_type, cls.state_type = get_args(cls.__orig_bases__[0])  # type: ignore[attr-defined]

    def __init__(self, settings: SettingsT, verdicts: Verdicts) -> None:
        self.settings, self.state, self.verdicts = settings, self.state_type(), verdicts

    @property
    def name(self) -> str:
        """Its state is saved under this name."""
        return type(self).__name__

    @property
    def key(self) -> Key:
        return self.kind, self.subject

    def read(self, readings: Readings, run: RunState) -> None:
        """Readings arrived. They come ahead of the ticks of the same steps."""

    def time(self, ticks: Ticks, run: RunState) -> None:
        """Steps were timed by the log's own clock."""

    def notice(self, signal: Signal, run: RunState) -> None:
        """Any other signal arrived, except `Began`."""

    def restart(self, run: RunState) -> None:
        """The attempt is over. The next may have other data or hardware, so norms are forgotten."""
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

    def fire(
        self,
        summary: str,
        step: int | None,
        *evidence: str | Trigger,
        trigger: Trigger = None,
        **fields: Any,
    ) -> None:
        """Raises the alert, or rewords it if it is firing. `fields` are those of `Finding`."""
        self.state.firing = True
        lines = (each if isinstance(each, str) else quote(each) for each in evidence if each)
        finding = Finding(
            kind=self.kind,
            subject=self.subject,
            severity=self.severity,
            summary=summary,
            advice=self.advice,
            move=self.move,
            evidence=tuple(dict.fromkeys(lines)),
            step=step,
            at=trigger.at if trigger else None,
            harms_weights=self.harms_weights,
            follows=self.follows,
            symptom_of=self.symptom_of,
        )
        self.verdicts.append((trigger, structs.replace(finding, **fields)))

    def resolve(self, reason: str, trigger: Trigger = None) -> None:
        self.state.firing = False
        self.verdicts.append((trigger, Resolution(self.kind, self.subject, reason)))


class WeightsDetector(Detector[SettingsT, StateT]):
    """Watches stored metrics for trouble that spoils the weights."""

    replayable = True
    harms_weights = True
    follows: ClassVar[tuple[Kind, ...]] = LOSS_TROUBLE
