"""The tables of the second release, and saved state in parts that have their own versions."""

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    from state_0001 import convert_saved_state

    convert_saved_state()
