"""A run's console logs. A request names a log by its id, so no path is ever taken from one."""

from typing import Annotated, NotRequired

from fastapi import APIRouter, Query
from typing_extensions import TypedDict

from monitor.api.services import ServicesDep
from monitor.api.shapes import DEFAULT_PAGE_SIZE, MAX_INTEGER, Id, Json, Limit, found
from monitor.model.errors import TrainmonError
from monitor.model.log_pages import LogReader, LogRequest
from monitor.store.runs import logs, queries

MAX_SEARCH_LENGTH = 200
MAX_ATTEMPT = 2**31 - 1

router = APIRouter(prefix="/api/v1/runs", tags=["runs"])


class LogLines(TypedDict):
    id: int
    file: str
    lines: list[str]
    offsets: NotRequired[list[int]]
    marked: NotRequired[int | None]
    """The offset of the line that was asked for."""
    step: NotRequired[int | None]
    """That line's step: the nearest one that was logged."""
    before: NotRequired[int | None]
    after: NotRequired[int | None]
    """Pass either back, with `log`, for the page on that side."""
    problem: NotRequired[str | None]
    """Why these are not the lines that were asked for."""


class Logs(TypedDict):
    logs: list[LogLines]


def _integer(description: str, most: int = MAX_INTEGER) -> object:
    return Query(ge=0, le=most, description=description)


@router.get("/{run_id}/logs", response_model=Logs)
def get_logs(
    services: ServicesDep,
    run_id: Id,
    step: Annotated[int | None, _integer("The lines around this step.")] = None,
    attempt: Annotated[int | None, _integer("Which attempt's step.", MAX_ATTEMPT)] = None,
    log: Annotated[int | None, _integer("The `id` of one of the run's logs.")] = None,
    around: Annotated[int | None, _integer("The lines around this offset.")] = None,
    before: Annotated[int | None, _integer("The lines that begin before this offset.")] = None,
    after: Annotated[int | None, _integer("The lines from this offset on.")] = None,
    search: Annotated[
        str | None, Query(max_length=MAX_SEARCH_LENGTH, description="Only lines with this text.")
    ] = None,
    limit: Limit = DEFAULT_PAGE_SIZE,
) -> Json:
    """The last lines of each of the run's logs; or, given a place or a search, a page of one."""
    with services.database.read() as connection:
        run_id = found(queries.surviving_id(connection, run_id), f"run {run_id}")
        stored = {each.id: each for each in logs.of_run(connection, run_id)}
        if log is not None:
            stored = {log: found(stored.get(log), f"log {log} in run {run_id}")}
        logged = None
        if step is not None:
            logged = logs.nearest_step(connection, run_id, step, attempt, stored)
    if not stored or (step, around, before, after, search) == (None,) * 5:
        return Json(Logs(logs=[_tail(each) for each in stored.values()]))
    chosen = stored[logged.log_id] if logged else next(iter(stored.values()))
    request = LogRequest(
        around=logged.offset if logged else around,
        step=logged.step if logged else step,
        last_mention=logged is None or logged.is_newest_attempt,
        before=before,
        after=after,
        search=search,
        limit=limit,
    )
    return Json(Logs(logs=[_page(services.read_log, chosen, request)]))


def _tail(log: logs.StoredLog) -> LogLines:
    return LogLines(id=log.id, file=log.label, lines=log.recent_lines)


def _page(read: LogReader | None, log: logs.StoredLog, request: LogRequest) -> LogLines:
    try:
        if read is None:
            raise TrainmonError("this server reads no files")
        page = read(log.path, log.cursor, request)
    except TrainmonError as error:
        problem = f"Only the last lines of {log.label} can be shown: {error}."
        return {**_tail(log), "problem": problem}
    is_missed = request.step is not None and page.marked is None
    return LogLines(
        id=log.id,
        file=log.label,
        lines=page.lines,
        offsets=page.offsets,
        marked=page.marked,
        step=None if is_missed else request.step,
        before=page.before,
        after=page.after,
        problem=f"Step {request.step} was not found in {log.label}." if is_missed else None,
    )
