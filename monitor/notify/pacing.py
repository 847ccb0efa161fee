"""When a channel may be tried again, and with which message while one keeps failing."""

import random
from collections.abc import Sequence

from monitor.notify.channels.base import Rate, SendError
from monitor.store.alerts.channels import ChannelStatus
from monitor.store.alerts.outbox import Delivery

_FIRST_BACK_OFF = 0.5
_LONGEST_BACK_OFF = 30.0
_LONGEST_RETRY_AFTER = 3600.0


def seconds_until_ready(status: ChannelStatus, rate: Rate | None, now: float) -> float:
    allowed = status.rested_at - (rate.burst - 1) * rate.every if rate else now
    return max(status.not_before, allowed, now) - now


def note_try(status: ChannelStatus, rate: Rate | None, error: SendError | None, now: float) -> None:
    if rate:
        status.rested_at = max(status.rested_at, now) + rate.every
    if error is None:
        status.failures, status.failing_since, status.delivered_at = 0, None, now
        return
    status.failing_since = status.failing_since or now
    back_off = 0.0
    if not error.final:
        doubled = _FIRST_BACK_OFF * 2 ** min(status.failures, 16)
        back_off = min(doubled, _LONGEST_BACK_OFF) * random.uniform(0.8, 1.0)
        status.failures += 1
    status.not_before = now + max(back_off, min(error.wait or 0.0, _LONGEST_RETRY_AFTER))


def trial_delivery(
    pending: Sequence[Delivery], status: ChannelStatus, patience: float, now: float
) -> Delivery | None:
    """Picks another alert's message, to learn whether the first one or the service is at fault."""
    first = pending[0]
    if first.suspect_since is None or now - first.suspect_since < patience:
        return None
    if is_poisoned(first, status):
        return first
    first_of_alert = {delivery.alert_id or -delivery.id: delivery for delivery in pending[::-1]}
    return min(first_of_alert.values(), key=lambda delivery: (delivery.tried_at or 0, delivery.id))


def is_poisoned(delivery: Delivery, status: ChannelStatus) -> bool:
    """Whether the delivery kept failing while the channel accepted another one."""
    since = delivery.suspect_since
    return since is not None and (status.delivered_at or 0) > since
