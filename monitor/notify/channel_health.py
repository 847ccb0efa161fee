"""Alerts about the channels themselves, which go out through the other channels."""

from collections.abc import Collection

from sqlalchemy import Connection

from monitor.model.alerts import Kind, Severity
from monitor.store.alerts import channels, outbox
from monitor.store.alerts.alert_log import AlertLog
from monitor.store.alerts.channels import ChannelStatus

_FORGET_SECONDS = 86400


def note_failure(
    connection: Connection, status: ChannelStatus, error: str, given_up: bool, now: float
) -> None:
    if status.reported:
        return
    status.reported = True
    what = "a message was given up" if given_up else "its messages are waiting"
    AlertLog(connection, now).raise_own(
        Kind.CHANNEL_FAILED,
        status.name,
        Severity.WARNING,
        summary=f"The channel {status.name} is failing, and {what}.",
        advice="Check its address and keys with `trainmon test-alert`. "
        "`trainmon alerts` shows what it has missed.",
        evidence=[error],
    )


def note_success(connection: Connection, status: ChannelStatus, now: float) -> None:
    if status.reported:
        status.reported = False
        works = f"The channel {status.name} works again."
        AlertLog(connection, now).resolve_own(Kind.CHANNEL_FAILED, status.name, works)


def retire_channels(connection: Connection, known: Collection[str]) -> None:
    """Forgets channels that were removed from the settings, so one added again gets no backlog."""
    now = channels.clock(connection)
    for name in channels.retire(connection, now - _FORGET_SECONDS, but=known):
        why = f"No notifier has known the channel {name} for a day."
        outbox.abandon(connection, name, why)
        AlertLog(connection, now).resolve_own(Kind.CHANNEL_FAILED, name, why)
