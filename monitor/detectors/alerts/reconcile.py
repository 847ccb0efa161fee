"""Matches what a replay of a run's history found with the alerts that were already raised."""

from collections.abc import Collection

from msgspec import structs

from monitor.detectors.alerts.incidents import Incidents
from monitor.detectors.base import Key
from monitor.model.alerts import Alert, ChangeType, Kind, Severity


def reconcile(current: Incidents, replayed: Incidents, keys: Collection[Key]) -> None:
    """Known alerts get their steps corrected, and only trouble that is new fires.

    A firing alert with one of the replayed `keys` resolves if the replay does not find it.
    """
    unmatched = current.alerts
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
        alert = _correct(current, twin, found) if twin else _add(current, found, incidents)
        incidents.setdefault(found.incident, alert.incident)
        if alert.firing and found.firing:
            current.state.entries[alert.number] = replayed.state.entries[found.number]
        elif alert.firing:
            current.close(alert, found.resolution or "")
    for alert in unmatched:
        if alert.firing and (alert.kind, alert.subject) in keys:
            current.close(alert, "The corrected history does not show this trouble.")
    current.state.lineage.past_harms = replayed.state.lineage.past_harms


def _identity(alert: Alert) -> tuple[Kind, str | None, int]:
    return alert.kind, alert.subject, alert.attempt


def _nearest(alerts: list[Alert], found: Alert) -> Alert:
    return min(alerts, key=lambda alert: abs((alert.step or 0) - (found.step or 0)))


def _correct(current: Incidents, known: Alert, found: Alert) -> Alert:
    alert = known
    if found.severity is Severity.CRITICAL and known.severity is Severity.WARNING and found.firing:
        alert = structs.replace(
            known, severity=found.severity, step=found.step, summary=found.summary
        )
        current.record(ChangeType.UPDATED if known.firing else ChangeType.REVISED, alert)
    elif found.step != known.step:
        alert = structs.replace(known, step=found.step, summary=found.summary)
        current.record(ChangeType.REVISED, alert)
    return alert


def _add(current: Incidents, found: Alert, incidents: dict[int, int]) -> Alert:
    number = current.next_number()
    crash = current.crash_after(found.kind, found.attempt) if found.firing else None
    incident = incidents.get(found.incident, crash.incident if crash else number)
    alert = structs.replace(found, number=number, incident=incident, firing=True, resolution=None)
    current.record(ChangeType.FIRING, alert)
    return alert
