"""Tries every channel with a made-up alert, past the database, the routes and the silences."""

import asyncio
import socket
import time
from typing import NamedTuple
from uuid import uuid4

from monitor.model.alerts import ChangeType
from monitor.model.values import utc_text
from monitor.model.views import AlertView
from monitor.notify.channels.base import Refusal
from monitor.notify.notice import TEST, make_notice
from monitor.notify.settings import NotifySettings
from monitor.notify.target import Target, targets


class Result(NamedTuple):
    channel: str
    worked: bool
    said: str


def try_channels(settings: NotifySettings) -> list[Result]:
    async def try_all(ready: list[Target]) -> list[Result]:
        return await asyncio.gather(*map(_try, ready))

    return asyncio.run(try_all(targets(settings)))


async def _try(target: Target) -> Result:
    now = time.time()
    thread = f"msg_{uuid4().hex}"
    notice = make_notice(ChangeType.FIRING, now, None, _alert(target.name, now))
    try:
        said = await target.send(target.parcel(thread, thread, [notice]))
        if target.channel.STAYS_OPEN:
            notice["type"] = ChangeType.RESOLVED
            await target.send(target.parcel(f"msg_{uuid4().hex}", thread, [notice]))
    except Refusal as refusal:
        return Result(target.name, False, str(refusal))
    return Result(target.name, True, said)


def _alert(channel: str, now: float) -> AlertView:
    return AlertView(
        id=0,
        run_id=None,
        run_name=None,
        incident_id=0,
        kind=TEST,
        severity="warning",
        state="firing",
        attempt=None,
        step=None,
        at=None,
        created_at=utc_text(now),
        resolved_at=None,
        acked_at=None,
        summary=f"Alerts from {socket.gethostname()} reach the channel {channel}.",
        evidence=["A real alert shows the log's own lines here."],
        advice="None: this came from `trainmon test-alert`.",
        resolution=None,
        deliveries=[],
        actions=[],
    )
