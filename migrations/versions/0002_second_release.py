"""The tables of the second release, and saved state in parts that have their own versions."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    from state_0001 import convert_saved_state

    op.add_column("checkpoints", sa.Column("nan_in", sa.Text()))
    for table, flag in (("checkpoints", "spoiled"), ("alerts", "quiet")):
        column = sa.Column(flag, sa.Boolean(), nullable=False, server_default=sa.false())
        op.add_column(table, column)
    # The log of changes holds each alert as public JSON, which has gained a field.
    op.execute("""UPDATE alert_changes SET alert = '{"rule": null, ' || substr(alert, 2)""")
    convert_saved_state()
