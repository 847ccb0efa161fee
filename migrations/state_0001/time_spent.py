"""The first release kept only totals of time. They become one span at the start of the timeline.

The newest attempt's steps go to its timesheet instead, so that they can yet be found spoiled or be
repeated. This runs after the rest of the saved state has been converted.
"""

import contextlib
import json
import math
from typing import Any

import sqlalchemy as sa
from alembic import op

_RUNS = sa.table("runs", *map(sa.column, ("id", "time_spent", "moved_at", "collector_state")))


def convert() -> None:
    connection = op.get_bind()
    for run in connection.execute(_RUNS.select()).all():
        spent: dict[str, float] = {}
        state = run.collector_state
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            spent = {k: v for k, v in json.loads(run.time_spent).items() if 0 < v < math.inf}
            parts = json.loads(state)
            _carry_over(parts["tracker"]["state"], dict(spent))
            state = json.dumps(parts)
        timeline = json.dumps({"spans": [spent] if spent else [], "until": run.moved_at})
        change = _RUNS.update().where(_RUNS.c.id == run.id)
        connection.execute(change.values(time_spent=timeline, collector_state=state))


def _carry_over(tracker: dict[str, Any], spent: dict[str, float]) -> None:
    pace, attempts = tracker["pace"], tracker["attempts"]
    origin, step = attempts[-1]["resumed_from"] or 0, pace["step"]
    seconds = min(pace["seconds"], spent.get("steps", 0.0))
    if step > origin and seconds:
        spent["steps"] -= seconds
        curve = [[origin, 0.0], [step, seconds], [step, seconds]]
        lengths = [seconds / steps for steps, seconds in pace["recent"]]
        tracker["attempts"][-1]["timesheet"] = {"curve": curve, "step_lengths": lengths}
    tracker["earlier_time"] = [spent] if spent else []
