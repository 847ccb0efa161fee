"""The tables of the second release, and saved state in parts that have their own versions."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    from state_0001 import convert_saved_state, time_spent

    op.add_column("records", sa.Column("log_offset", sa.BigInteger()))
    op.add_column("records", sa.Column("template", sa.Integer()))
    op.add_column("checkpoints", sa.Column("nan_in", sa.Text()))
    for table, flag in (("checkpoints", "spoiled"), ("alerts", "quiet")):
        column = sa.Column(flag, sa.Boolean(), nullable=False, server_default=sa.false())
        op.add_column(table, column)
    op.add_column("alerts", sa.Column("culprit_rank", sa.Integer()))
    op.add_column("alerts", sa.Column("culprit_host", sa.Text()))
    op.add_column("alerts", sa.Column("culprit_reason", sa.Text()))
    # The log of changes holds each alert as public JSON, which has gained two fields.
    opening = """'{"rule": null, "culprit": null, '"""
    op.execute(f"UPDATE alert_changes SET alert = {opening} || substr(alert, 2)")
    _add_moved_at()
    op.add_column("runs", sa.Column("job", sa.Text()))
    op.create_table(
        "standing_actions",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("since_change_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_standing_actions"),
    )
    op.add_column("channels", sa.Column("digested_at", sa.Double()))
    _add_job_settings()
    _say_where_restarts_resumed()
    convert_saved_state()
    time_spent.convert()
    _keep_names_apart()


def _keep_names_apart() -> None:
    """`records` becomes a view, which is made after every upgrade."""
    op.rename_table("records", "record_rows")
    op.add_column("record_rows", sa.Column("names_digest", sa.BigInteger()))
    run = sa.ForeignKey("runs.id", name="fk_record_names_run_id", ondelete="CASCADE")
    op.create_table(
        "record_names",
        sa.Column("run_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), run),
        sa.Column("digest", sa.BigInteger()),
        sa.Column("names", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "digest", name="pk_record_names"),
    )


def _add_moved_at() -> None:
    """Each cursor holds the time at which its file was last written."""
    op.add_column("runs", sa.Column("moved_at", sa.Double()))
    connection = op.get_bind()
    cursors = connection.execute(sa.text("SELECT run_id, cursor FROM sources")).all()
    written = sorted((json.loads(cursor).get("modified", 0), run or 0) for run, cursor in cursors)
    for run, at in {run: at for at, run in written if at}.items():
        moved = sa.text("UPDATE runs SET moved_at = :at WHERE id = :run")
        connection.execute(moved, {"run": run, "at": at})


def _say_where_restarts_resumed() -> None:
    """It is taken to be the step before the attempt's first reading."""
    connection = op.get_bind()
    restarts = """
        SELECT events.id, events.data, firsts.step FROM events JOIN (
            SELECT run_id, attempt, min(step) AS step FROM records
            WHERE attempt > 1 AND step IS NOT NULL GROUP BY run_id, attempt
        ) AS firsts USING (run_id, attempt)
        WHERE events.kind = 'restart'
    """
    for event, data, first in connection.execute(sa.text(restarts)).all():
        data = json.dumps(json.loads(data) | {"resumed_from": max(first - 1, 0)})
        said = sa.text("UPDATE events SET data = :data WHERE id = :event")
        connection.execute(said, {"event": event, "data": data})


def _add_job_settings() -> None:
    source = sa.ForeignKey("sources.id", name="fk_job_settings_source_id", ondelete="CASCADE")
    op.create_table(
        "job_settings",
        sa.Column("source_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), source),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("source_id", name="pk_job_settings"),
    )
