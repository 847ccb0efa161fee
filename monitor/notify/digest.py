"""A channel's daily report: when it is due, and what it holds."""

import logging
import math
from datetime import datetime, time, timedelta

from sqlalchemy import Connection

from monitor.notify.channels.base import Channel
from monitor.notify.notice import DIGEST, digest_notice, to_json
from monitor.store.alerts import outbox
from monitor.store.alerts.channels import ChannelStatus
from monitor.store.runs.report import report

log = logging.getLogger(__name__)

_DAY = 86400
_LONGEST_DAYS = 7


def queue_if_due(
    connection: Connection, channel: Channel, status: ChannelStatus, now: float
) -> float:
    """Returns the seconds until the next one. After days of downtime, one covers them all."""
    if channel.digest_at is None:
        status.digested_at = None
        return math.inf
    if status.digested_at is None:
        status.digested_at = now - 60  # A time within this very minute still counts.
    if next_time(channel.digest_at, status.digested_at) <= now:
        since = max(min(status.digested_at, now - _DAY), now - _LONGEST_DAYS * _DAY)
        status.digested_at = now
        try:
            notice = to_json(digest_notice(report(connection, since, now, channel.runs))).decode()
        except (ValueError, LookupError, TypeError):
            # One damaged row must not hold up the channel's alerts.
            log.exception("channel %s: today's digest could not be made", status.name)
        else:
            about = {"run_id": None, "alert_id": None, "kind": None}
            outbox.add(connection, status.name, type=DIGEST, notice=notice, now=now, **about)
    return next_time(channel.digest_at, status.digested_at) - now


def next_time(time_of_day: time, after: float) -> float:
    """Days are counted on the wall clock, which may change to summer time tonight."""
    day = datetime.fromtimestamp(after, time_of_day.tzinfo).date()
    times = (datetime.combine(day + timedelta(days), time_of_day).timestamp() for days in range(3))
    return next(at for at in times if at > after)
