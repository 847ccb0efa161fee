"""The notifier's tables. A channel is known here only by its name, never by its URL."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
)

from monitor.store.engine.tables import Id, metadata


def _alert_id(**options: Any) -> Column[int]:
    return Column("alert_id", Id, ForeignKey("alerts.id", ondelete="CASCADE"), **options)


channels = Table(
    "channels",
    metadata,
    Column("name", Text, primary_key=True),
    Column("last_change_id", Id, nullable=False),
    Column("seen_at", Double, nullable=False),
    Column("holder", Text),
    Column("held_until", Double, nullable=False),
    Column("not_before", Double, nullable=False),
    Column("rested_at", Double, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("failing_since", Double),
    Column("delivered_at", Double),
    Column("reported", Boolean, nullable=False),
    Column("digested_at", Double),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Id, primary_key=True),
    Column("channel", Text, nullable=False),
    Column("run_id", Id, ForeignKey("runs.id", ondelete="CASCADE"), index=True),
    _alert_id(index=True),
    Column("type", Text, nullable=False),
    Column("kind", Text),
    Column("state", Text, nullable=False),
    Column("message_id", Text, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("last_error", Text),
    Column("created_at", Double, nullable=False),
    Column("suspect_since", Double),
    Column("tried_at", Double),
    # The message as JSON, only while it is pending.
    Column("notice", Text),
    Index(None, "channel", "state", "id"),
    Index(None, "channel", "created_at"),
    sqlite_autoincrement=True,
)

silences = Table(
    "silences",
    metadata,
    Column("id", Id, primary_key=True),
    Column("run", Text),
    Column("kind", Text),
    Column("until", Double, nullable=False),
    Column("comment", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    sqlite_autoincrement=True,
)

actions = Table(
    "actions",
    metadata,
    Column("id", Id, primary_key=True),
    _alert_id(nullable=False, index=True),
    Column("incident_id", Id, nullable=False),
    Column("name", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("exit_code", Integer),
    Column("started_at", Double, nullable=False),
    Column("deadline", Double, nullable=False),
    Column("output", Text, nullable=False),
    Index(None, "incident_id", "name", unique=True),
    sqlite_autoincrement=True,
)

# An action that is new to the settings must not run for alerts from before it was written.
standing_actions = Table(
    "standing_actions",
    metadata,
    Column("name", Text, primary_key=True),
    Column("since_change_id", BigInteger, nullable=False),
)
