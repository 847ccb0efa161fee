"""The tables. Any change here needs a migration; docs/database.md describes them for users.

Times are Unix seconds, except `at`, which is log time. JSON is kept as text on both databases.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    SmallInteger,
    Table,
    Text,
    false,
)

from monitor.model.run import Status
from monitor.model.values import COMMON_METRICS
from monitor.store.engine.text import FilePath

LIVE_STATES = (Status.STARTING.value, Status.RUNNING.value, Status.STALLED.value)
LEASE_SECONDS = 15.0
"""A process whose `collectors.seen_at` is older than this is gone, and its leases have lapsed."""

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

# SQLite's INTEGER has 64 bits, and only a key of exactly that type counts by itself.
Id = BigInteger().with_variant(Integer(), "sqlite")


def _id() -> Column[int]:
    """Its table needs `sqlite_autoincrement`, or SQLite would reuse the ids of pruned rows."""
    return Column("id", Id, primary_key=True)


def _run_id(**options: Any) -> Column[int]:
    return Column("run_id", Id, ForeignKey("runs.id", ondelete="CASCADE"), **options)


runs = Table(
    "runs",
    metadata,
    _id(),
    Column("name", Text, nullable=False),
    Column("host", Text, nullable=False),
    Column("volume", FilePath, nullable=False),
    Column("folder", FilePath, nullable=False),
    Column("key", FilePath, nullable=False),
    Column("merged_into", Id, ForeignKey("runs.id", ondelete="CASCADE"), index=True),
    Column("state", Text, nullable=False),
    Column("cause", Text),
    Column("attempt", Integer, nullable=False),
    Column("step", BigInteger),
    Column("total_steps", BigInteger),
    Column("seconds_per_step", Double),
    Column("overflows", BigInteger, nullable=False),
    Column("silent_skips", BigInteger),
    Column("loss_scale", Double),
    Column("last_good_checkpoint", FilePath),
    Column("skipped_values", BigInteger, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("config", Text, nullable=False),
    Column("time_spent", Text, nullable=False),
    Column("notes", Text, nullable=False),
    # Last, so that SQLite can read the other columns without walking through it.
    Column("collector_state", Text),
    # When a file last showed any news. `updated_at` also changes when the daemon restarts.
    Column("moved_at", Double),
    Column("job", Text),
    Index(None, "volume", "folder"),
    sqlite_autoincrement=True,
)

sources = Table(
    "sources",
    metadata,
    _id(),
    _run_id(index=True),
    Column("volume", FilePath, nullable=False),
    Column("folder", FilePath, nullable=False),
    Column("path", FilePath, nullable=False, index=True),
    Column("label", FilePath, nullable=False),
    Column("kind", Text, nullable=False),
    Column("updated_at", Double, nullable=False),
    # As JSON, since an inode number can use all 64 bits and neither database has room for that.
    Column("cursor", Text, nullable=False),
    Column("recent_lines", Text, nullable=False),
    Column("parser_state", Text, nullable=False),
    Index(None, "volume", "folder"),
    sqlite_autoincrement=True,
)

job_settings = Table(
    "job_settings",
    metadata,
    Column("source_id", Id, ForeignKey("sources.id", ondelete="CASCADE"), primary_key=True),
    Column("settings", Text, nullable=False),
)

# Records and series blocks have no foreign keys: checking one would cost as much as the insert.
records = Table(
    "record_rows",
    metadata,
    Column("run_id", Id, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("source_id", Id, nullable=False),
    Column("fidelity", SmallInteger, nullable=False),
    Column("step", BigInteger),
    Column("bar_step", BigInteger),
    Column("at", Double),
    Column("step_seconds", Double),
    *(Column(name, Double) for name in COMMON_METRICS),
    Column("extra", Text),
    Column("non_finite", Text),
    Column("log_offset", BigInteger),
    Column("template", Integer),
    # With this, `extra` holds bare values with commas between them, and `record_names` names them.
    Column("names_digest", BigInteger),
    PrimaryKeyConstraint("run_id", "number", name="pk_records"),
    sqlite_with_rowid=False,
)

record_names = Table(
    "record_names",
    metadata,
    _run_id(primary_key=True),
    Column("digest", BigInteger, primary_key=True),
    Column("names", Text, nullable=False),
)

metrics = Table(
    "metrics",
    metadata,
    _id(),
    _run_id(nullable=False),
    Column("name", Text, nullable=False),
    Column("summary", Text, nullable=False),
    Column("tails", LargeBinary, nullable=False),
    Index(None, "run_id", "name", unique=True),
    sqlite_autoincrement=True,
)

series_blocks = Table(
    "series_blocks",
    metadata,
    Column("metric_id", Id, primary_key=True),
    Column("stepless", Boolean, primary_key=True),
    Column("level", SmallInteger, primary_key=True),
    Column("first_step", BigInteger, primary_key=True),
    Column("points", LargeBinary, nullable=False),
)

events = Table(
    "events",
    metadata,
    _id(),
    _run_id(nullable=False),
    Column("kind", Text, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("step", BigInteger),
    Column("at", Double),
    Column("data", Text, nullable=False),
    Index(None, "run_id", "id"),
    sqlite_autoincrement=True,
)

checkpoints = Table(
    "checkpoints",
    metadata,
    _run_id(primary_key=True),
    Column("name", FilePath, primary_key=True),
    Column("step", BigInteger),
    Column("status", Text, nullable=False),
    Column("path", FilePath),
    Column("size_bytes", BigInteger),
    Column("modified", Double),
    Column("problem", Text),
    Column("attempt", Integer, nullable=False),
    Column("kept_at", FilePath),
    Column("nan_in", FilePath),
    Column("spoiled", Boolean, nullable=False, server_default=false()),
)

CHECKPOINT_ORDER = (checkpoints.c.step.is_(None), checkpoints.c.step, checkpoints.c.name)

alerts = Table(
    "alerts",
    metadata,
    _id(),
    _run_id(),
    Column("number", Integer),
    Column("key", Text),
    # Null only for the moment between inserting an incident's first alert and learning its id.
    Column("incident_id", Id),
    Column("kind", Text, nullable=False),
    Column("severity", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("attempt", Integer),
    Column("step", BigInteger),
    Column("at", Double),
    Column("announced", Boolean, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("resolved_at", Double),
    Column("acked_at", Double),
    Column("summary", Text, nullable=False),
    Column("advice", Text, nullable=False),
    Column("resolution", Text),
    Column("evidence", Text, nullable=False),
    Column("quiet", Boolean, nullable=False, server_default=false()),
    Column("culprit_rank", Integer),
    Column("culprit_host", Text),
    Column("culprit_reason", Text),
    Index(None, "run_id", "number", unique=True),
    Index(None, "state", "id"),
    sqlite_autoincrement=True,
)

alert_changes = Table(
    "alert_changes",
    metadata,
    _id(),
    _run_id(index=True),
    Column("alert_id", Id, ForeignKey("alerts.id", ondelete="CASCADE"), index=True),
    Column("type", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("send", Boolean, nullable=False),
    Column("history", Boolean, nullable=False),
    Column("alert", Text),
    sqlite_autoincrement=True,
)

collectors = Table(
    "collectors",
    metadata,
    _id(),
    Column("host", Text, nullable=False),
    Column("watching", Text),
    Column("started_at", Double, nullable=False),
    Column("back_at", Double),
    Column("seen_at", Double, nullable=False),
    sqlite_autoincrement=True,
)

leases = Table(
    "leases",
    metadata,
    Column("volume", FilePath, primary_key=True),
    Column("folder", FilePath, primary_key=True),
    Column("holder", Id, index=True),
    Column("fence", BigInteger, nullable=False),
)
