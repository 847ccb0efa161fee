"""What the routes work with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from monitor.api.feed import Feed
from monitor.model.files import FileSkipped
from monitor.model.log_pages import LogReader
from monitor.store.engine.database import Database


@dataclass(frozen=True)
class Services:
    database: Database
    feed: Feed
    problems: Callable[[], list[str]]
    stats: Callable[[], Mapping[str, float]]
    unread: Callable[[], list[FileSkipped]]
    read_log: LogReader | None
    """None where the daemon reads no files."""


# Async, because FastAPI would hand a plain function to a worker thread.
async def _of_request(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


ServicesDep = Annotated[Services, Depends(_of_request)]
