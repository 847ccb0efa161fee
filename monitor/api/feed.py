"""Notices changes in the database on behalf of all open event streams.

It polls, so it sees what other processes and hosts write, but only while somebody listens.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from starlette.concurrency import run_in_threadpool

from monitor.model.errors import TrainmonError
from monitor.store.engine.database import Database
from monitor.store.runs import overview

POLL_SECONDS = 1.0
MAX_LISTENERS = 500


@dataclass(eq=False)
class Listener:
    """Holds no queue, so a slow reader costs no memory: it reads changes at its own pace."""

    newest_change: int
    changed_runs: set[int] = field(default_factory=set)
    closed: bool = False
    woken: asyncio.Event = field(default_factory=asyncio.Event)


class Feed:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._listeners: set[Listener] = set()
        self._pulse = overview.Pulse(0, {})
        self._looking = asyncio.Lock()
        self._nudged = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        database.on_commit(self._nudge)

    @property
    def listener_count(self) -> int:
        return len(self._listeners)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leaving the block ends every stream."""
        self._loop = asyncio.get_running_loop()
        polling = asyncio.create_task(self._poll())
        try:
            yield
        finally:
            self._loop = None
            polling.cancel()
            self._close_listeners()

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[Listener]:
        """The listener hears of everything that is committed from here on."""
        await self._look()
        if len(self._listeners) >= MAX_LISTENERS:
            raise TrainmonError(f"The limit of {MAX_LISTENERS} open event streams is reached.")
        listener = Listener(self._pulse.newest_change, closed=self._loop is None)
        self._listeners.add(listener)
        self._nudged.set()
        try:
            yield listener
        finally:
            self._listeners.discard(listener)

    def _nudge(self) -> None:
        """From a writer's thread, so that an alert does not wait for the next poll."""
        if self._listeners and (loop := self._loop):
            with contextlib.suppress(RuntimeError):  # The loop has just closed.
                loop.call_soon_threadsafe(self._nudged.set)

    async def _poll(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS if self._listeners else None):
                    await self._nudged.wait()
            self._nudged.clear()
            try:
                await self._look()
            except Exception:
                # Each client then reconnects, which reports the fault and loses no change.
                self._close_listeners()

    async def _look(self) -> None:
        async with self._looking:
            before = self._pulse
            self._pulse = after = await run_in_threadpool(self._read_pulse)
        changed = {run_id for run_id, _ in before.runs.items() ^ after.runs.items()}
        if changed or after.newest_change != before.newest_change:
            for listener in self._listeners:
                listener.newest_change = after.newest_change
                listener.changed_runs |= changed
                listener.woken.set()

    def _read_pulse(self) -> overview.Pulse:
        with self._database.read() as connection:
            return overview.pulse(connection)

    def _close_listeners(self) -> None:
        for listener in self._listeners:
            listener.closed = True
            listener.woken.set()
