"""The record of actions, which is also what keeps each to once an incident."""

import time
from collections.abc import Collection
from enum import StrEnum

from sqlalchemy import Connection, func, select

from monitor.model.alerts import ChangeType
from monitor.model.values import utc_text
from monitor.model.views import ActionView, AlertView
from monitor.store.engine.delivery_tables import actions, standing_actions
from monitor.store.engine.driver import among, insert_if_new
from monitor.store.engine.tables import alert_changes, alerts, runs
from monitor.store.engine.text import log_text


class State(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    INTERRUPTED = "interrupted"
    REFUSED = "refused"
    DRY_RUN = "dry_run"


def enlist(connection: Connection, name: str, last_change_id: int) -> None:
    """Notes from which change on an action applies, unless that is known."""
    row = {"name": name, "since_change_id": last_change_id}
    connection.execute(insert_if_new(connection, standing_actions).values(row))


def unclaimed(connection: Connection, name: str, since: float) -> list[tuple[int, float]]:
    """The firing alerts that this action has not run for, each with when it was raised.

    An acknowledgement or a later launch shows that somebody has seen to the job meanwhile.
    """
    changes = alert_changes.c
    began = select(standing_actions.c.since_change_id).where(standing_actions.c.name == name)
    claimed = select(actions.c.incident_id).where(actions.c.name == name)
    raised = (
        select(alerts.c.id, func.max(changes.created_at))
        .join(alert_changes, changes.alert_id == alerts.c.id)
        .join(runs, (runs.c.id == alerts.c.run_id) & (runs.c.attempt == alerts.c.attempt))
        .where(alerts.c.acked_at.is_(None))
        .where(alerts.c.state == "firing", alerts.c.incident_id.not_in(claimed))
        .where(changes.type.in_((ChangeType.FIRING.value, ChangeType.UPDATED.value)))
        .where(changes.send, ~changes.history, changes.created_at > since)
        .where(changes.id > began.scalar_subquery())
    )
    rows = connection.execute(raised.group_by(alerts.c.id).order_by(alerts.c.id))
    return [(alert_id, at) for alert_id, at in rows]


def claim(
    connection: Connection, name: str, alert: AlertView, now: float, deadline: float
) -> int | None:
    """None if it was claimed before. Commit this first: then a kill can lose it, not repeat it."""
    # Merging two runs can give an incident another id, so ask by its alerts too.
    earlier = select(actions.c.id).join(alerts).where(actions.c.name == name)
    if connection.scalar(earlier.where(alerts.c.incident_id == alert["incident_id"]).limit(1)):
        return None
    row = insert_if_new(connection, actions).values(
        alert_id=alert["id"],
        incident_id=alert["incident_id"],
        name=name,
        state=State.RUNNING,
        started_at=now,
        deadline=deadline,
        output="",
    )
    if not connection.execute(row).rowcount:
        return None
    action_id: int | None = connection.scalar(earlier.where(actions.c.alert_id == alert["id"]))
    return action_id


def finish(
    connection: Connection, action_id: int, state: State, exit_code: int | None, output: str
) -> None:
    outcome = actions.update().values(state=state, exit_code=exit_code, output=log_text(output))
    connection.execute(outcome.where(actions.c.id == action_id))


def action_views(connection: Connection, alert_ids: Collection[int]) -> dict[int, list[ActionView]]:
    views: dict[int, list[ActionView]] = {}
    query = select(actions).where(among(actions.c.alert_id, alert_ids)).order_by(actions.c.id)
    for row in connection.execute(query) if alert_ids else ():
        # A daemon that was killed could not note the end.
        lost = row.state == State.RUNNING and time.time() > row.deadline
        views.setdefault(row.alert_id, []).append(
            ActionView(
                name=row.name,
                state=State.INTERRUPTED.value if lost else row.state,
                exit_code=row.exit_code,
                output=row.output,
                started_at=utc_text(row.started_at),
            )
        )
    return views
