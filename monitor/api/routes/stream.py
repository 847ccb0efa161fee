"""Server-sent events: every change to an alert, and hints that runs have changed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, Header
from fastapi.sse import EventSourceResponse
from starlette.concurrency import run_in_threadpool

from monitor.api.feed import Listener
from monitor.api.services import ServicesDep
from monitor.api.shapes import MAX_INTEGER, answers_with
from monitor.model.alerts import ChangeType
from monitor.model.errors import TrainmonError
from monitor.model.values import utc_text
from monitor.store.alerts.alert_log import Change
from monitor.store.engine.database import Database
from monitor.store.runs import overview, queries

KEEPALIVE_SECONDS = 10
RETRY_MILLISECONDS = 2000
CHANGES_AT_ONCE = 200

router = APIRouter(prefix="/api/v1", tags=["stream"])


async def _listener(services: ServicesDep) -> AsyncIterator[Listener]:
    async with services.feed.listening() as listener:
        yield listener


@router.get("/stream", **answers_with("text/event-stream"))
async def stream_events(
    services: ServicesDep,
    listener: Annotated[Listener, Depends(_listener)],
    last_event_id: Annotated[int | None, Header(ge=0, le=MAX_INTEGER)] = None,
) -> EventSourceResponse:
    """Starts from now, or from just after `Last-Event-ID`."""
    # An id from the future is from another database, and would hide what happens next.
    after = min(listener.newest_change, MAX_INTEGER if last_event_id is None else last_event_id)
    # The header stops nginx from holding events back.
    return EventSourceResponse(
        _messages(services.database, listener, after), headers={"x-accel-buffering": "no"}
    )


async def _messages(database: Database, listener: Listener, after: int) -> AsyncIterator[bytes]:
    # With this id, a client that is cut off before its first event still misses nothing.
    yield f"retry: {RETRY_MILLISECONDS}\nid: {after}\n\n".encode()
    # If the database goes away the stream ends; the client's next try is told why.
    with contextlib.suppress(TrainmonError):
        while not listener.closed:
            listener.woken.clear()
            if after < listener.newest_change:
                after, text = await run_in_threadpool(
                    _read_changes, database, after, listener.newest_change
                )
                yield text
            elif listener.changed_runs:
                run_ids, listener.changed_runs = sorted(listener.changed_runs), set()
                yield _event("runs.changed", {"run_ids": run_ids})
            elif not await _is_woken(listener):
                yield b": still here\n\n"


async def _is_woken(listener: Listener) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(KEEPALIVE_SECONDS):
            await listener.woken.wait()
    return listener.woken.is_set()


def _read_changes(database: Database, after: int, newest: int) -> tuple[int, bytes]:
    """The next few as events, and the id to go on from."""
    with database.read() as connection:
        changes = queries.changes(connection, after, CHANGES_AT_ONCE)
        names = overview.run_names(connection, {each.run_id for each in changes if each.run_id})
    text = b""
    for change in changes:
        run = change.run_id and {"id": change.run_id, "name": names[change.run_id]}
        data = {"run": run, "alert": change.alert, "history": change.history}
        text += f"id: {change.id}\n".encode()
        text += _event(_name(change), data, timestamp=utc_text(change.created_at))
    # None are left if their run was pruned.
    return changes[-1].id if changes else newest, text


def _name(change: Change) -> str:
    """An alert from a log's past fires for the channels later than it did on the stream."""
    if change.type is ChangeType.FIRING and change.is_known:
        return ChangeType.REVISED if change.history else ChangeType.UPDATED
    return change.type


def _event(name: str, data: object, **envelope: str) -> bytes:
    """Shaped like a webhook's body. JSON has no raw line breaks, so log text starts no field."""
    body = msgspec.json.encode({"type": name, **envelope, "data": data})
    return b"event: %s\ndata: %s\n\n" % (name.encode(), body)
