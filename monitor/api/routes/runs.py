"""Runs, with their series and events."""

from typing import Annotated

from fastapi import APIRouter, Path, Query
from sqlalchemy import Connection
from typing_extensions import TypedDict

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
from monitor.model.run import Status
from monitor.model.stored import EventKind
from monitor.model.views import EventView, RunView, SeriesView
from monitor.store.runs import queries
from monitor.store.series import curves

DEFAULT_POINTS = 2000
MAX_POINTS = 1_000_000

MetricName = Annotated[str, Path(pattern=r"^[^\x00]+$", description="May hold slashes.")]
MaxPoints = Annotated[int, Query(ge=1, le=MAX_POINTS)]

router = APIRouter(prefix="/api/v1/runs", tags=["runs"])


class RunPage(Page):
    runs: list[RunView]


class EventPage(Page):
    events: list[EventView]


class AbandonedSeries(SeriesView):
    attempt: int


class Abandoned(TypedDict):
    attempts: list[AbandonedSeries]


@router.get("", response_model=RunPage)
def list_runs(
    services: ServicesDep,
    state: Status | None = None,
    limit: Limit = DEFAULT_PAGE_SIZE,
    after: After = None,
) -> Json:
    """Oldest first."""
    with services.database.read() as connection:
        runs, cursor = queries.runs(connection, state=state, limit=limit, after=after)
    return Json(RunPage(runs=runs, next=cursor))


@router.get("/{run_id}", response_model=RunView)
def get_run(services: ServicesDep, run_id: Id) -> Json:
    """The id of a run that proved to be part of another answers with that other run."""
    with services.database.read() as connection:
        return Json(found(queries.run(connection, run_id), f"run {run_id}"))


@router.get("/{run_id}/metrics/{name:path}", response_model=SeriesView)
def get_series(
    services: ServicesDep,
    run_id: Id,
    name: MetricName,
    from_step: OptionalInteger = None,
    to_step: OptionalInteger = None,
    max_points: MaxPoints = DEFAULT_POINTS,
    kept_only: Annotated[bool, Query(description="Leave out abandoned steps.")] = False,
) -> Json:
    """One metric's values. Thinning keeps each spike and NaN visible."""
    with services.database.read() as connection:
        points = curves.series(
            connection,
            _existing_id(connection, run_id),
            name,
            from_step=from_step,
            to_step=to_step,
            max_points=max_points,
            kept_only=kept_only,
        )
    return Json(found(points, f"metric {name!r} in run {run_id}"))


@router.get("/{run_id}/abandoned/{name:path}", response_model=Abandoned)
def get_abandoned(
    services: ServicesDep,
    run_id: Id,
    name: MetricName,
    from_step: OptionalInteger = None,
    to_step: OptionalInteger = None,
    max_points: MaxPoints = DEFAULT_POINTS,
) -> Json:
    """One metric's values at the steps that were lost when a later attempt resumed."""
    with services.database.read() as connection:
        lines = curves.abandoned_series(
            connection,
            _existing_id(connection, run_id),
            name,
            from_step=from_step,
            to_step=to_step,
            max_points=max_points,
        )
    return Json(Abandoned(attempts=[{"attempt": each, **line} for each, line in lines.items()]))


@router.get("/{run_id}/events", response_model=EventPage)
def list_events(
    services: ServicesDep,
    run_id: Id,
    kind: EventKind | None = None,
    limit: Limit = DEFAULT_PAGE_SIZE,
    after: After = None,
) -> Json:
    """Overflows, checkpoints, restarts, errors and the finish, oldest first."""
    with services.database.read() as connection:
        events, cursor = queries.events(
            connection, _existing_id(connection, run_id), kind=kind, limit=limit, after=after
        )
    return Json(EventPage(events=events, next=cursor))


def _existing_id(connection: Connection, run_id: int) -> int:
    return found(queries.surviving_id(connection, run_id), f"run {run_id}")
