"""Turns findings into alerts, ties them into incidents, and keeps their advice true."""

from collections.abc import Collection, Sequence

from msgspec import Struct, field, structs

from monitor.detectors.base import LOSS_TROUBLE, Finding, Passed
from monitor.detectors.last_good import Harm, Lineage, checkpoint_advice
from monitor.detectors.wording import at_step
from monitor.model.alerts import Alert, AlertChange, ChangeType, Kind, Severity
from monitor.model.run import Checkpoint, RunState

_NAMES = {
    Kind.LOSS_SCALE_COLLAPSE: "loss-scale collapse",
    Kind.NAN: "NaN",
    Kind.EVAL_REGRESSION: "rise in evaluation loss",
    Kind.CHECKPOINT_OVERDUE: "missed checkpoint",
    Kind.CHECKPOINT_CORRUPT: "corrupt checkpoint",
    Kind.DISK_LOW: "lack of disk space",
    Kind.LOSS_SPIKE: "loss spike",
}
# A job that is relaunched in a loop, and never takes a step, pages this many times.
_MAX_FIRING_OF_A_KIND = 3


class Entry(Struct, omit_defaults=True):
    """What a firing alert's advice is made from."""

    advice: str
    sound_until: int | None = None
    """None if it does no harm to the weights."""


class BookState(Struct):
    attempt: int = 1
    entries: dict[int, Entry] = {}
    lineage: Lineage = field(default_factory=Lineage)


class Incidents:
    def __init__(self, alerts: Sequence[Alert], state: BookState) -> None:
        self.state = state
        self._alerts = {alert.number: alert for alert in alerts}
        self._changes: list[AlertChange] = []
        self.firing = {alert.number: alert for alert in alerts if alert.firing}

    @property
    def alerts(self) -> list[Alert]:
        return list(self._alerts.values())

    def take_changes(self) -> list[AlertChange]:
        changes, self._changes = self._changes, []
        return changes

    def enter(self, news: Finding | Passed, run: RunState) -> None:
        if isinstance(news, Passed):
            self.resolve([news.kind], news.reason)
            return
        if news.kind is Kind.LOSS_SCALE_COLLAPSE and self._loss_suffers():
            news = structs.replace(news, severity=Severity.CRITICAL)
        same = [alert for alert in self.firing.values() if alert.kind is news.kind]
        if same and (not self._is_outdated(same[-1]) or len(same) >= _MAX_FIRING_OF_A_KIND):
            self._amend(same[-1], news, run)
        else:
            self._open(news, run)
        if self._loss_suffers():
            self._escalate_collapse()
        self.refresh_advice(run)

    def resolve(self, kinds: Collection[Kind], reason: str) -> None:
        for alert in list(self.firing.values()):
            if alert.kind in kinds:
                self.close(alert, reason)

    def awaits_progress(self) -> bool:
        return any(map(self._is_outdated, self.firing.values()))

    def note_progress(self) -> None:
        """The newest attempt took a step, which cures what was wrong with the earlier ones."""
        for alert in list(filter(self._is_outdated, self.firing.values())):
            harm = self._harm(alert)
            if harm and alert.severity is Severity.CRITICAL:
                self.state.lineage.note_harm(harm)
            self.close(alert, f"Attempt {self.state.attempt} is making progress.")

    def last_good_checkpoint(self, run: RunState) -> Checkpoint | None:
        harmful = [(a, harm) for a in self.firing.values() if (harm := self._harm(a))]
        # A mild warning from long before must not hide the checkpoints that a failure has spared.
        grave = [harm for alert, harm in harmful if alert.severity is Severity.CRITICAL]
        return self.state.lineage.last_good(run, grave or [harm for _, harm in harmful])

    def refresh_advice(self, run: RunState) -> None:
        for alert in list(self.firing.values()):
            if alert.number in self.state.entries:
                self.revise(alert, advice=self._advice(alert, run))

    def revise(self, alert: Alert, **fields: object) -> None:
        revised = structs.replace(alert, **fields)
        if revised != alert:
            self.record(ChangeType.REVISED, revised)

    def close(self, alert: Alert, reason: str) -> None:
        self.state.entries.pop(alert.number, None)
        self.record(ChangeType.RESOLVED, structs.replace(alert, firing=False, resolution=reason))

    def crash_after(self, kind: Kind, attempt: int) -> Alert | None:
        """The crash that such trouble led to, where buffering brought the crash to light first."""
        crashes = (a for a in self.firing.values() if (a.kind, a.attempt) == (Kind.CRASH, attempt))
        return next(crashes, None) if kind in LOSS_TROUBLE else None

    def next_number(self) -> int:
        return max(self._alerts, default=0) + 1

    def record(self, change: ChangeType, alert: Alert) -> None:
        self._file(alert)
        self._changes.append(AlertChange(change, alert))

    def _file(self, alert: Alert) -> None:
        self._alerts[alert.number] = alert
        if alert.firing:
            self.firing[alert.number] = alert
        else:
            self.firing.pop(alert.number, None)

    def _open(self, finding: Finding, run: RunState) -> None:
        number = self.next_number()
        earlier = self._forerunner(finding)
        alert = Alert(
            number=number,
            incident=earlier.incident if earlier else number,
            kind=finding.kind,
            severity=finding.severity,
            firing=True,
            summary="",
            advice="",
            attempt=self.state.attempt,
        )
        self._word(ChangeType.FIRING, alert, finding, run)

    def _amend(self, alert: Alert, finding: Finding, run: RunState) -> None:
        if finding.severity is Severity.CRITICAL and alert.severity is Severity.WARNING:
            worse = structs.replace(alert, severity=Severity.CRITICAL)
            self._word(ChangeType.UPDATED, worse, finding, run)
        elif finding.severity is alert.severity or finding.step == alert.step:
            self._word(ChangeType.REVISED, alert, finding, run)

    def _word(self, change: ChangeType, alert: Alert, finding: Finding, run: RunState) -> None:
        sound_until = finding.sound_until
        if finding.harms_weights and sound_until is None:
            # With no steps to go by, only what had been saved by now can be from before.
            sound_until = max((c.step or 0 for c in run.checkpoints.values()), default=0)
        self.state.entries[alert.number] = Entry(finding.advice, sound_until)
        alert = structs.replace(
            alert,
            summary=finding.summary + self._story(alert),
            evidence=finding.evidence,
            step=finding.step,
            at=finding.at if alert.at is None else alert.at,
        )
        # Filed first, since its own harm bears on the checkpoint that it names.
        self._file(alert)
        self.record(change, structs.replace(alert, advice=self._advice(alert, run)))

    def _story(self, alert: Alert) -> str:
        """The sentence that places an alert in its incident."""
        first = self._alerts.get(alert.incident)
        if first is None or first.number == alert.number:
            return ""
        began = f"the {_NAMES.get(first.kind, first.kind)}{at_step(first.step)}"
        if first.kind is alert.kind:
            return f" This repeats {began}."
        if first.kind is Kind.CRASH and alert.kind in LOSS_TROUBLE:
            return f" It was followed by {began}."
        if alert.severity is Severity.CRITICAL:
            return f" The incident that began with {began} has grown worse."
        return f" This follows from {began}."

    def _forerunner(self, finding: Finding) -> Alert | None:
        for alert in reversed(self.firing.values()):
            if alert.kind in finding.follows:
                return alert
        if finding.repeat:
            return next((a for a in reversed(self.alerts) if a.kind is finding.kind), None)
        return self.crash_after(finding.kind, self.state.attempt)

    def _loss_suffers(self) -> bool:
        return any(
            alert.kind in (Kind.NAN, Kind.DIVERGENCE, Kind.LOSS_SPIKE) and self._harm(alert)
            for alert in self.firing.values()
        )

    def _escalate_collapse(self) -> None:
        for alert in list(self.firing.values()):
            if alert.kind is Kind.LOSS_SCALE_COLLAPSE and alert.severity is Severity.WARNING:
                summary = f"{alert.summary} Now the loss suffers too."
                worse = structs.replace(alert, severity=Severity.CRITICAL, summary=summary)
                self.record(ChangeType.UPDATED, worse)

    def _is_outdated(self, alert: Alert) -> bool:
        # A relaunch frees no disk.
        return alert.attempt < self.state.attempt and alert.kind is not Kind.DISK_LOW

    def _harm(self, alert: Alert) -> Harm | None:
        entry = self.state.entries.get(alert.number)
        if entry is None or entry.sound_until is None:
            return None
        return Harm(alert.attempt, entry.sound_until)

    def _advice(self, alert: Alert, run: RunState) -> str:
        checkpoint = checkpoint_advice(self.last_good_checkpoint(run), run)
        return f"{self.state.entries[alert.number].advice} {checkpoint}"
