"""Alerts about the channels themselves, which go out through the other channels."""

from collections.abc import Collection

from sqlalchemy import Connection

from monitor.model.alerts import Kind, Severity
from monitor.store import channels, outbox
from monitor.store.alert_log import AlertLog
from monitor.store.channels import Standing

_FORGET_SECONDS = 86400


def note_failure(
    connection: Connection, standing: Standing, error: str, given_up: bool, now: float
) -> None:
    if standing.reported:
        return
    standing.reported = True
    what = "a message was given up" if given_up else "its messages are waiting"
    AlertLog(connection, now).raise_own(
        Kind.CHANNEL_FAILED,
        standing.name,
        Severity.WARNING,
        summary=f"The channel {standing.name} is failing, and {what}.",
        advice="Check its address and keys with `trainmon test-alert`. "
        "`trainmon alerts` shows what it has missed.",
        evidence=[error],
    )


def note_success(connection: Connection, standing: Standing, now: float) -> None:
    if standing.reported:
        standing.reported = False
        works = f"The channel {standing.name} works again."
        AlertLog(connection, now).resolve_own(Kind.CHANNEL_FAILED, standing.name, works)


def retire_channels(connection: Connection, known: Collection[str]) -> None:
    """Forgets those that were taken out of the settings, so that their return brings no history."""
    now = channels.clock(connection)
    for name in channels.retire(connection, now - _FORGET_SECONDS, but=known):
        why = f"No notifier has known the channel {name} for a day."
        outbox.abandon(connection, name, why)
        AlertLog(connection, now).resolve_own(Kind.CHANNEL_FAILED, name, why)
