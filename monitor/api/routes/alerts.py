"""Alerts, and their acknowledgement."""

import time
from typing import Literal

from fastapi import APIRouter

from monitor.api.services import ServicesDep
from monitor.api.shapes import (
    DEFAULT_PAGE_SIZE,
    After,
    Id,
    Json,
    Limit,
    OptionalInteger,
    Page,
    found,
)
from monitor.model.views import AlertView
from monitor.store.runs import queries

router = APIRouter(prefix="/api/v1/alerts", tags=["alerts"])


class AlertPage(Page):
    alerts: list[AlertView]


@router.get("", response_model=AlertPage)
def list_alerts(
    services: ServicesDep,
    state: Literal["firing", "resolved"] | None = None,
    run_id: OptionalInteger = None,
    limit: Limit = DEFAULT_PAGE_SIZE,
    after: After = None,
) -> Json:
    """Oldest first."""
    with services.database.read() as connection:
        alerts, cursor = queries.alerts(
            connection, state=state, run_id=run_id, limit=limit, after=after
        )
    return Json(AlertPage(alerts=alerts, next=cursor))


@router.get("/{alert_id}", response_model=AlertView)
def get_alert(services: ServicesDep, alert_id: Id) -> Json:
    with services.database.read() as connection:
        return Json(found(queries.alert(connection, alert_id), f"alert {alert_id}"))


@router.post("/{alert_id}/ack", response_model=AlertView)
def acknowledge_alert(services: ServicesDep, alert_id: Id) -> Json:
    """Stops its reminders. Doing it again changes nothing."""
    with services.database.write() as connection:
        alert = queries.acknowledge(connection, alert_id, time.time())
    return Json(found(alert, f"alert {alert_id}"))
