"""Turns findings into alerts, ties them into incidents, and keeps their advice true."""

from collections.abc import Callable, Collection, Sequence

from msgspec import Struct, field, structs

from monitor.detectors.alerts.advice import Remedy, deletion_warning, exclusion, spell_out
from monitor.detectors.alerts.last_good import Harm, Lineage
from monitor.detectors.base import LOSS_TROUBLE, Finding, Resolution
from monitor.detectors.wording import at_step
from monitor.model.alerts import Alert, AlertChange, ChangeType, Culprit, Kind, Severity
from monitor.model.run import RunState

_NAMES = {
    Kind.LOSS_SCALE_COLLAPSE: "loss-scale collapse",
    Kind.NAN: "NaN",
    Kind.EVAL_REGRESSION: "rise in evaluation loss",
    Kind.CHECKPOINT_OVERDUE: "missed checkpoint",
    Kind.CHECKPOINT_CORRUPT: "corrupt checkpoint",
    Kind.DISK_LOW: "lack of disk space",
    Kind.NOT_LEARNING: "lack of learning",
    Kind.RESUME_REGRESSION: "bad resume",
    Kind.TIME_LIMIT_AHEAD: "warning of the time limit",
    Kind.RULE: "broken rule",
}
# However often a job is relaunched in vain, it has no more firing alerts with one key than this.
_MAX_FIRING_ALIKE = 3
# A relaunch frees no disk, and it is no end to a loop.
_OUTLAST_ATTEMPTS = (Kind.DISK_LOW, Kind.RESTART_LOOP)


class IncidentState(Struct):
    attempt: int = 1
    entries: dict[int, Remedy] = {}
    """The keys are the numbers of the firing alerts."""
    lineage: Lineage = field(default_factory=Lineage)
    concluded: bool = False
    """The job is gone, or its logs are at rest."""


class Incidents:
    def __init__(self, alerts: Sequence[Alert], state: IncidentState) -> None:
        self.state = state
        self._alerts = {alert.number: alert for alert in alerts}
        self.changes: list[AlertChange] = []
        self.firing = {alert.number: alert for alert in alerts if alert.firing}

    @property
    def alerts(self) -> list[Alert]:
        return list(self._alerts.values())

    def take_changes(self) -> list[AlertChange]:
        changes, self.changes = self.changes, []
        return [AlertChange(change.type, self._up_to_date(change.alert)) for change in changes]

    def _up_to_date(self, told: Alert) -> Alert:
        """Trainmon may have acted on it meanwhile, or have read on and found another culprit."""
        alert = self.firing.get(told.number, told)
        if alert.culprit != told.culprit:
            return alert
        return structs.replace(told, advice=alert.advice)

    def enter(self, verdict: Finding | Resolution, run: RunState) -> None:
        alike = [
            a
            for a in self.firing.values()
            if (a.kind, a.subject) == (verdict.kind, verdict.subject)
        ]
        if isinstance(verdict, Resolution):
            is_held = self._loop() and verdict.kind not in _OUTLAST_ATTEMPTS
            for alert in alike:
                if not (is_held and self._is_outdated(alert)):
                    self.close(alert, verdict.reason)
            if verdict.kind is Kind.RESTART_LOOP:
                self.note_progress()
            return
        if verdict.kind is Kind.LOSS_SCALE_COLLAPSE and self._loss_suffers():
            verdict = structs.replace(verdict, severity=Severity.CRITICAL)
        if alike and (not self._is_outdated(alike[-1]) or len(alike) >= _MAX_FIRING_ALIKE):
            self._amend(alike[-1], verdict, run)
        else:
            self._open(verdict, run)
        if self._loss_suffers():
            self._escalate_collapse()
        if verdict.kind is Kind.CRASH and verdict.culprit:
            self._explain_stall(verdict.culprit)
        self.refresh_advice(run)

    def resolve(self, kinds: Collection[Kind], reason: str) -> None:
        for alert in list(self.firing.values()):
            if alert.kind in kinds:
                self.close(alert, reason)

    def note_progress(self, *, regressed: bool = False) -> None:
        """The newest attempt is training, which cures what was wrong with the earlier ones.

        In a restart loop it cures nothing, until the attempt passes the step where they died.
        """
        if self._loop():
            return
        words = "is running, but not from where it left off" if regressed else "is making progress"
        for alert in list(filter(self._is_outdated, self.firing.values())):
            harm = self._harm(alert)
            if harm and alert.severity is Severity.CRITICAL:
                self.state.lineage.note_harm(harm)
            self.close(alert, f"Attempt {self.state.attempt} {words}.")

    def harms(self) -> list[Harm]:
        """What the firing alerts have done to the weights."""
        # A mild warning from long before must not hide the checkpoints that a failure has spared.
        return self.grave_harms() or list(filter(None, map(self._harm, self.firing.values())))

    def grave_harms(self, but: Kind | None = None) -> list[Harm]:
        grave = (a for a in self.firing.values() if a.severity is Severity.CRITICAL)
        return [harm for alert in grave if alert.kind is not but and (harm := self._harm(alert))]

    def refresh_advice(self, run: RunState) -> None:
        for alert in list(self.firing.values()):
            if alert.number in self.state.entries:
                revised = structs.replace(alert, advice=self._advice(alert, run))
                if revised != alert:
                    self.record(ChangeType.REVISED, revised)

    def annotate(self, alert: Alert, sentence: str, run: RunState, *, alone: bool) -> None:
        if (remedy := self.state.entries.get(alert.number)) is None:
            return
        remedy.action, remedy.is_handled = sentence, alone
        self.refresh_advice(run)

    def recall_hosts(self, count: Callable[[str], int], run: RunState) -> None:
        for number in {change.alert.number for change in self.changes} & self.state.entries.keys():
            alert, remedy = self._alerts[number], self.state.entries[number]
            host = alert.culprit and alert.culprit.host
            ours = {a.attempt for a in self.alerts if a.culprit and a.culprit.host == host}
            remedy.exclusion = exclusion(host, len(ours) + count(host)) if host else ""
            if (advice := self._advice(alert, run)) != alert.advice:
                self.record(ChangeType.REVISED, structs.replace(alert, advice=advice))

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
        self.changes.append(AlertChange(change, alert))

    def _file(self, alert: Alert) -> None:
        self._alerts[alert.number] = alert
        if alert.firing:
            self.firing[alert.number] = alert
        else:
            self.firing.pop(alert.number, None)

    def _open(self, finding: Finding, run: RunState) -> None:
        number, cause = self.next_number(), self._cause(finding)
        earlier = cause or self._precursor(finding)
        alert = Alert(
            number=number,
            incident=earlier.incident if earlier else number,
            kind=finding.kind,
            subject=finding.subject,
            severity=finding.severity,
            firing=True,
            summary="",
            advice="",
            attempt=finding.earlier_attempt or self.state.attempt,
            quiet=cause is not None,
        )
        self._word(ChangeType.FIRING, alert, finding, run)

    def _amend(self, alert: Alert, finding: Finding, run: RunState) -> None:
        if finding.severity is Severity.CRITICAL and alert.severity is Severity.WARNING:
            quiet = alert.quiet and self._cause(finding) is not None
            worse = structs.replace(alert, severity=Severity.CRITICAL, quiet=quiet)
            self._word(ChangeType.UPDATED, worse, finding, run)
        elif finding.severity is alert.severity or finding.step == alert.step:
            self._word(ChangeType.REVISED, alert, finding, run)

    def _word(self, change: ChangeType, alert: Alert, finding: Finding, run: RunState) -> None:
        sound_until = finding.sound_until
        if finding.harms_weights and sound_until is None:
            # With no steps to go by, only what had been saved by now can be from before.
            sound_until = max((c.step or 0 for c in run.checkpoints.values()), default=0)
        remedy = self.state.entries.setdefault(alert.number, Remedy(""))
        remedy.advice, remedy.sound_until, remedy.move = finding.advice, sound_until, finding.move
        alert = structs.replace(
            alert,
            summary=finding.summary + self._place_in_incident(alert),
            evidence=finding.evidence,
            culprit=finding.culprit,
            step=finding.step,
            at=finding.at if alert.at is None else alert.at,
        )
        # The alert is filed first, since its own harm bears on the checkpoint that it names.
        self._file(alert)
        self.record(change, structs.replace(alert, advice=self._advice(alert, run)))

    def _place_in_incident(self, alert: Alert) -> str:
        """The sentence that places an alert in its incident."""
        first = self._alerts.get(alert.incident)
        if first is None or first.number == alert.number or alert.kind is Kind.RESTART_LOOP:
            return ""
        trouble = _NAMES.get(first.kind, first.kind.replace("_", " ")) + at_step(first.step)
        if first.attempt != alert.attempt:
            trouble += f" in attempt {first.attempt}"
        if (first.kind, first.subject) == (alert.kind, alert.subject):
            return f" There was an earlier {trouble}."
        if first.kind is Kind.CRASH and alert.kind in LOSS_TROUBLE:
            return f" It was followed by the {trouble}."
        if alert.severity is Severity.CRITICAL and not alert.quiet:
            return f" The incident that began with the {trouble} has grown worse."
        return f" This follows from the {trouble}."

    def _cause(self, finding: Finding) -> Alert | None:
        """A firing alert that has already told people all that this finding would."""
        if loop := self._loop():
            recurs = any(a.kind is finding.kind and self._is_outdated(a) for a in self.alerts)
            if recurs or finding.kind is Kind.CRASH:
                return loop
        for alert in self.firing.values():
            is_milder = (alert.severity, finding.severity) == (Severity.WARNING, Severity.CRITICAL)
            if alert.kind in finding.symptom_of and not (is_milder or self._is_outdated(alert)):
                return alert
        return None

    def _precursor(self, finding: Finding) -> Alert | None:
        for alert in reversed(self.firing.values()):
            if alert.kind in finding.follows:
                return alert
        if finding.repeat:
            key = finding.kind, finding.subject
            return next((a for a in reversed(self.alerts) if (a.kind, a.subject) == key), None)
        return self.crash_after(finding.kind, self.state.attempt)

    def _loop(self) -> Alert | None:
        return next((a for a in self.firing.values() if a.kind is Kind.RESTART_LOOP), None)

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

    def _explain_stall(self, culprit: Culprit) -> None:
        """The errors that end a hang may be the first to show whose it was."""
        for alert in list(self.firing.values()):
            if alert.kind is Kind.STALL and not (alert.culprit or self._is_outdated(alert)):
                self.record(ChangeType.REVISED, structs.replace(alert, culprit=culprit))

    def _is_outdated(self, alert: Alert) -> bool:
        return alert.attempt < self.state.attempt and alert.kind not in _OUTLAST_ATTEMPTS

    def _harm(self, alert: Alert) -> Harm | None:
        remedy = self.state.entries.get(alert.number)
        if remedy is None or remedy.sound_until is None:
            return None
        return Harm(alert.attempt, remedy.sound_until)

    def _advice(self, alert: Alert, run: RunState) -> str:
        last_good = self.state.lineage.last_good(run, self.harms())
        attempt = run.attempt
        is_newest = alert.attempt == attempt.number
        has_ended = self.state.concluded or attempt.finished or attempt.failure is not None
        remedy = self.state.entries[alert.number]
        advice = spell_out(remedy, last_good, run, is_newest=is_newest, has_ended=has_ended)
        is_spoiling = alert.severity is Severity.CRITICAL and remedy.sound_until is not None
        if last_good and is_spoiling and is_newest and not (has_ended or remedy.is_handled):
            return f"{advice} {deletion_warning(last_good, run)}".strip()
        return advice
