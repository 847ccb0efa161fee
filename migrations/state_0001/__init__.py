"""Converts the JSON that the first release saved for each run and file, using no log.

These modules work on plain JSON and import nothing of `monitor`, which goes on changing. State
that is already damaged is left as it is, for the daemon to rebuild from the stored records.
"""

import contextlib
import json
from typing import Any

import sqlalchemy as sa
from alembic import op

from state_0001 import detectors, grouping, metric_files, parser, tracker

_DAMAGE = (ValueError, LookupError, TypeError, AttributeError)

_RUNS = sa.table("runs", sa.column("id"), sa.column("collector_state"))
_SOURCES = sa.table("sources", *map(sa.column, ("id", "run_id", "kind", "cursor", "parser_state")))


def convert_saved_state() -> None:
    connection = op.get_bind()
    # Runs come first, since their conversion may read the old state of their files.
    for run in connection.execute(_RUNS.select().where(_RUNS.c.collector_state != "")).all():
        files = connection.execute(_SOURCES.select().where(_SOURCES.c.run_id == run.id))
        with contextlib.suppress(*_DAMAGE):
            parts = _parts(json.loads(run.collector_state), {f.id: f.parser_state for f in files})
            change = _RUNS.update().where(_RUNS.c.id == run.id)
            connection.execute(change.values(collector_state=json.dumps(parts)))
    for file in connection.execute(_SOURCES.select().where(_SOURCES.c.parser_state != "")).all():
        with contextlib.suppress(*_DAMAGE):
            old = file.parser_state
            state = metric_files.convert(file.kind, old) or parser.convert(old, file.cursor)
            change = _SOURCES.update().where(_SOURCES.c.id == file.id)
            connection.execute(change.values(parser_state=state))


def _parts(old: dict[str, Any], parser_states: dict[int, str]) -> dict[str, Any]:
    run = old["run"]
    return {
        "grouping": grouping.convert(run["job"]),
        "tracker": tracker.convert(run["tracker"], parser_states),
        "run": {"version": 1, "state": {"end": run["end"], "file_notes": run["file_notes"]}},
        "detectors": detectors.convert(old["judge"]),
    }
