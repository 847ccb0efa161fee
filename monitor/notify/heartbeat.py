"""Pings a dead man's switch, whose owner raises the alarm when the pings stop."""

import asyncio
import logging
from collections.abc import Callable

from monitor.model.errors import TrainmonError
from monitor.notify.channels.base import SendError
from monitor.notify.settings import NotifySettings
from monitor.notify.transport import Transport
from monitor.notify.worker import Worker

log = logging.getLogger(__name__)

_UNHEALTHY_SECONDS = 1.0
_RETRY_SECONDS = 15.0


class Heartbeat(Worker):
    def __init__(
        self, url: str, settings: NotifySettings, problems: Callable[[], list[str]]
    ) -> None:
        super().__init__("heartbeat")
        self._url = url
        self._settings = settings
        self._problems = problems
        self._transport = Transport(settings.ca_file)
        self._loop = asyncio.Runner()
        self._problem: str | None = None

    def work(self) -> float | None:
        every = self._settings.heartbeat_every
        if self.finishing:
            return None
        if self._problems():
            return min(every, _UNHEALTHY_SECONDS)
        problem = self._loop.run(self._ping())
        if problem and problem != self._problem:
            log.warning("the heartbeat failed: %s", problem)
        self._problem = problem
        return min(every, _RETRY_SECONDS) if problem else every

    def _run(self) -> None:
        with self._loop:
            super()._run()

    async def _ping(self) -> str | None:
        try:
            async with asyncio.timeout(self._settings.timeout):
                answer = await self._transport.request("GET", self._url)
        except TimeoutError:
            return "no answer"
        except (SendError, TrainmonError) as error:
            return str(error)
        return None if 200 <= answer.status < 300 else f"HTTP {answer.status}"
