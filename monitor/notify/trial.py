"""Sends a made-up alert to every channel, whatever the routes and silences say."""

import asyncio
import socket
import time
from typing import NamedTuple
from uuid import uuid4

from monitor.model.alerts import ChangeType
from monitor.model.views import AlertView
from monitor.notify.channels.base import SendError
from monitor.notify.endpoint import Endpoint, endpoints
from monitor.notify.notice import TEST, make_notice, unstored_alert
from monitor.notify.settings import NotifySettings


class Result(NamedTuple):
    channel: str
    worked: bool
    said: str


def try_channels(settings: NotifySettings) -> list[Result]:
    async def try_all(ready: list[Endpoint]) -> list[Result]:
        return await asyncio.gather(*map(_try, ready))

    return asyncio.run(try_all(endpoints(settings)))


async def _try(endpoint: Endpoint) -> Result:
    now = time.time()
    thread = f"msg_{uuid4().hex}"
    notice = make_notice(ChangeType.FIRING, now, None, _alert(endpoint.name))
    try:
        said = await endpoint.send(endpoint.envelope(thread, thread, [notice]))
        if endpoint.channel.STAYS_OPEN:
            notice["type"] = ChangeType.RESOLVED
            await endpoint.send(endpoint.envelope(f"msg_{uuid4().hex}", thread, [notice]))
    except SendError as error:
        return Result(endpoint.name, False, str(error))
    return Result(endpoint.name, True, said)


def _alert(channel: str) -> AlertView:
    summary = f"Alerts from {socket.gethostname()} reach the channel {channel}."
    alert = unstored_alert(TEST, "warning", summary, "None: this came from `trainmon test-alert`.")
    return {**alert, "evidence": ["A real alert shows the log's own lines here."]}
