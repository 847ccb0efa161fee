"""A job that both `trainmon run` and a `watch` store in one database is shown once.

The run of the `watch` counts as merged, but is still followed, so that it can take over.
"""

from sqlalchemy import Connection, select

from monitor.store.engine.tables import runs


def hide(connection: Connection, run_id: int, attempts: int, behind_folder: str) -> bool:
    """Returns whether that folder has a run. One with fewer attempts is not the whole job."""
    there = (runs.c.folder == behind_folder, runs.c.merged_into.is_(None), runs.c.id != run_id)
    original = connection.execute(select(runs.c.id, runs.c.attempt).where(*there)).first()
    _merge(connection, run_id, original.id if original and original.attempt >= attempts else None)
    return original is not None


def show(connection: Connection, run_id: int) -> None:
    _merge(connection, run_id, None)


def _merge(connection: Connection, run_id: int, into: int | None) -> None:
    changed = runs.update().where(runs.c.id == run_id, runs.c.merged_into.is_distinct_from(into))
    connection.execute(changed.values(merged_into=into))
