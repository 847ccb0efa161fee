"""When a channel may be tried again, and with which message while one keeps failing."""

import random
from collections.abc import Sequence

from monitor.notify.channels.base import Rate, Refusal
from monitor.store.channels import Standing
from monitor.store.outbox import Delivery

_FIRST_BACK_OFF = 0.5
_LONGEST_BACK_OFF = 30.0
_LONGEST_RETRY_AFTER = 3600.0


def seconds_until_ready(standing: Standing, rate: Rate | None, now: float) -> float:
    allowed = standing.rested_at - (rate.burst - 1) * rate.every if rate else now
    return max(standing.not_before, allowed, now) - now


def note_try(standing: Standing, rate: Rate | None, refusal: Refusal | None, now: float) -> None:
    if rate:
        standing.rested_at = max(standing.rested_at, now) + rate.every
    if refusal is None:
        standing.failures, standing.failing_since, standing.delivered_at = 0, None, now
        return
    standing.failing_since = standing.failing_since or now
    back_off = 0.0
    if not refusal.final:
        doubled = _FIRST_BACK_OFF * 2 ** min(standing.failures, 16)
        back_off = min(doubled, _LONGEST_BACK_OFF) * random.uniform(0.8, 1.0)
        standing.failures += 1
    standing.not_before = now + max(back_off, min(refusal.wait or 0.0, _LONGEST_RETRY_AFTER))


def stand_in(
    pending: Sequence[Delivery], standing: Standing, patience: float, now: float
) -> Delivery | None:
    """Another alert's message to try, to learn whether the first one or the service is at fault."""
    first = pending[0]
    if first.suspect_since is None or now - first.suspect_since < patience:
        return None
    if is_poisoned(first, standing):
        return first
    first_of_alert = {delivery.alert_id or -delivery.id: delivery for delivery in pending[::-1]}
    return min(first_of_alert.values(), key=lambda delivery: (delivery.tried_at or 0, delivery.id))


def is_poisoned(delivery: Delivery, standing: Standing) -> bool:
    """It was failing while the channel took another message."""
    since = delivery.suspect_since
    return since is not None and (standing.delivered_at or 0) > since
