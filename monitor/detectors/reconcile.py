"""Matches what a replay of a run's history found with the alerts that were already told."""

from collections.abc import Collection

from msgspec import structs

from monitor.detectors.base import Key
from monitor.detectors.incidents import Incidents
from monitor.model.alerts import Alert, ChangeType, Kind, Severity


def reconcile(told: Incidents, replayed: Incidents, keys: Collection[Key]) -> None:
    """Known alerts get their steps corrected, and only trouble that is new fires.

    A firing alert with one of the replayed `keys` resolves if the replay does not find it.
    """
    unmatched = told.alerts
    incidents: dict[int, int] = {}
    twins: dict[int, Alert] = {}
    # What is firing is matched first, since earlier history may add episodes in front of it.
    for found in sorted(replayed.alerts, key=lambda alert: not alert.firing):
        alike = [a for a in unmatched if _identity(a) == _identity(found)]
        if alike:
            twins[found.number] = alike[-1] if found.firing else _nearest(alike, found)
            unmatched.remove(twins[found.number])
    for found in replayed.alerts:
        twin = twins.get(found.number)
        alert = _correct(told, twin, found) if twin else _add(told, found, incidents)
        incidents.setdefault(found.incident, alert.incident)
        if alert.firing and found.firing:
            told.state.entries[alert.number] = replayed.state.entries[found.number]
        elif alert.firing:
            told.close(alert, found.resolution or "")
    for alert in unmatched:
        if alert.firing and (alert.kind, alert.subject) in keys:
            told.close(alert, "The corrected history does not show this trouble.")
    told.state.lineage.past_harms = replayed.state.lineage.past_harms


def _identity(alert: Alert) -> tuple[Kind, str | None, int]:
    return alert.kind, alert.subject, alert.attempt


def _nearest(alerts: list[Alert], found: Alert) -> Alert:
    return min(alerts, key=lambda alert: abs((alert.step or 0) - (found.step or 0)))


def _correct(told: Incidents, known: Alert, found: Alert) -> Alert:
    alert = known
    if found.severity is Severity.CRITICAL and known.severity is Severity.WARNING and found.firing:
        alert = structs.replace(
            known, severity=found.severity, step=found.step, summary=found.summary
        )
        told.record(ChangeType.UPDATED if known.firing else ChangeType.REVISED, alert)
    elif found.step != known.step:
        alert = structs.replace(known, step=found.step, summary=found.summary)
        told.record(ChangeType.REVISED, alert)
    return alert


def _add(told: Incidents, found: Alert, incidents: dict[int, int]) -> Alert:
    number = told.next_number()
    crash = told.crash_after(found.kind, found.attempt) if found.firing else None
    incident = incidents.get(found.incident, crash.incident if crash else number)
    alert = structs.replace(found, number=number, incident=incident, firing=True, resolution=None)
    told.record(ChangeType.FIRING, alert)
    return alert
