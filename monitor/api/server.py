"""Serves the app from a thread of its own."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Mapping

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from monitor.api import address
from monitor.api.app import create_app
from monitor.api.feed import Feed
from monitor.api.peer import Peer
from monitor.api.services import Services
from monitor.model.files import FileSkipped
from monitor.model.log_pages import LogReader
from monitor.store.engine.database import Database

# How long a request in flight may hold up a shutdown. Event streams end at once.
GRACE_SECONDS = 2


class Server:
    """Binds when it is made, so a wrong address fails before anything else has started."""

    def __init__(
        self,
        database: Database,
        *,
        host: str = "127.0.0.1",
        port: int | None = None,
        token: str | None = None,
        problems: Callable[[], list[str]] = list,
        stats: Callable[[], Mapping[str, float]] = dict,
        unread: Callable[[], list[FileSkipped]] = list,
        read_log: LogReader | None = None,
        public_url: str | None = None,
    ) -> None:
        self.set_token(token)
        self._listener = address.listen(host, port, loopback_only=not self._token)
        self.url = address.url_of(self._listener)
        feed = Feed(database)
        services = Services(database, feed, problems, stats, unread, read_log)
        app = create_app(services, host=host, token=lambda: self._token, public_url=public_url)
        config = uvicorn.Config(
            app,
            loop="asyncio",
            http=_ProtocolWithPeer,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        self._uvicorn = _TicklessUvicorn(config, feed)
        self._thread = threading.Thread(
            target=self._uvicorn.run, args=([self._listener],), name="api", daemon=True
        )

    def set_token(self, token: str | None) -> None:
        # A token that was read from a file may end in a line break, which no header can.
        self._token = token and token.strip()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._uvicorn.ask_to_exit()
        if self.alive():
            self._thread.join(GRACE_SECONDS + 1)
        self._listener.close()

    def alive(self) -> bool:
        return self._thread.is_alive()


class _ProtocolWithPeer(H11Protocol):
    """Gives each request's state the client of its connection, for `Guard` to ask about."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        client, server = (transport.get_extra_info(end) for end in ("peername", "sockname"))
        # A client that has hung up already has no address, and so no owner.
        self.app_state = {"peer": Peer((client or ("0.0.0.0", 0))[:2], server[:2])}


class _TicklessUvicorn(uvicorn.Server):
    """Sleeps until it is told to exit, where uvicorn would look at a flag ten times a second."""

    def __init__(self, config: uvicorn.Config, feed: Feed) -> None:
        super().__init__(config)
        self._feed = feed
        self._exit = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None

    async def main_loop(self) -> None:
        self._loop = asyncio.get_running_loop()
        async with self._feed.running():
            if not self.should_exit:
                await self._exit.wait()
        for connection in self.server_state.connections:
            # A client that has stopped reading would hold its stream open.
            if connection.transport.get_write_buffer_size():
                connection.transport.abort()

    def ask_to_exit(self) -> None:
        self.should_exit = True
        if self._loop:
            with contextlib.suppress(RuntimeError):  # The loop has closed already.
                self._loop.call_soon_threadsafe(self._exit.set)
