"""Matches what a replay of a run's history found with the alerts that were already told."""

from collections.abc import Collection

from msgspec import structs

from monitor.detectors.incidents import Incidents
from monitor.model.alerts import Alert, ChangeType, Kind, Severity


def reconcile(book: Incidents, replayed: Incidents, kinds: Collection[Kind]) -> None:
    """Known alerts get their steps corrected, and only trouble that is new fires.

    A firing alert of the replayed `kinds` resolves if the replay does not find it.
    """
    unmatched = book.alerts
    incidents: dict[int, int] = {}
    twins: dict[int, Alert] = {}
    # What is firing is matched first, since earlier history may add episodes in front of it.
    for found in sorted(replayed.alerts, key=lambda alert: not alert.firing):
        alike = [a for a in unmatched if (a.kind, a.attempt) == (found.kind, found.attempt)]
        if alike:
            twins[found.number] = alike[-1] if found.firing else _nearest(alike, found)
            unmatched.remove(twins[found.number])
    for found in replayed.alerts:
        twin = twins.get(found.number)
        alert = _correct(book, twin, found) if twin else _add(book, found, incidents)
        incidents.setdefault(found.incident, alert.incident)
        if alert.firing and found.firing:
            book.state.entries[alert.number] = replayed.state.entries[found.number]
        elif alert.firing:
            book.close(alert, found.resolution or "")
    for alert in unmatched:
        if alert.firing and alert.kind in kinds:
            book.close(alert, "The corrected history does not show this trouble.")
    book.state.lineage.past_harms = replayed.state.lineage.past_harms


def _nearest(alerts: list[Alert], found: Alert) -> Alert:
    return min(alerts, key=lambda alert: abs((alert.step or 0) - (found.step or 0)))


def _correct(book: Incidents, known: Alert, found: Alert) -> Alert:
    alert = known
    if found.severity is Severity.CRITICAL and known.severity is Severity.WARNING and found.firing:
        alert = structs.replace(
            known, severity=found.severity, step=found.step, summary=found.summary
        )
        book.record(ChangeType.UPDATED if known.firing else ChangeType.REVISED, alert)
    elif found.step != known.step:
        alert = structs.replace(known, step=found.step, summary=found.summary)
        book.record(ChangeType.REVISED, alert)
    return alert


def _add(book: Incidents, found: Alert, incidents: dict[int, int]) -> Alert:
    number = book.next_number()
    crash = book.crash_after(found.kind, found.attempt) if found.firing else None
    incident = incidents.get(found.incident, crash.incident if crash else number)
    alert = structs.replace(found, number=number, incident=incident, firing=True, resolution=None)
    book.record(ChangeType.FIRING, alert)
    return alert
