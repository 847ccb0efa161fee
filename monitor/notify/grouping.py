"""Which pending deliveries go next, together, and whether to wait for more like them."""

from collections.abc import Sequence

from sqlalchemy import Connection

from monitor.model.alerts import ChangeType, Kind
from monitor.store.alerts import outbox
from monitor.store.alerts.outbox import Delivery

_BURST_RUNS = 3
"""A burst is the same type and kind of alert for at least this many runs."""
_BURST_SECONDS = 30.0
_LONGEST_HOLD = 10
"""In multiples of `group_wait`."""


def next_group(pending: Sequence[Delivery]) -> list[Delivery]:
    """The oldest delivery, together with those of other runs that make a burst with it."""
    first = pending[0]
    group: dict[int, Delivery] = {}
    # A delivery may not jump ahead of an earlier one about the same alert.
    passed = set()
    for delivery in pending:
        alike = (delivery.type, delivery.kind) == (first.type, first.kind)
        if alike and delivery.run_id is not None and delivery.alert_id not in passed:
            group.setdefault(delivery.run_id, delivery)
        if delivery.alert_id is not None:
            passed.add(delivery.alert_id)
    return list(group.values()) if len(group) >= _BURST_RUNS else [first]


def seconds_to_hold(
    connection: Connection, pending: Sequence[Delivery], wait: float, now: float
) -> float:
    """How long to wait for a burst to grow: 0 if any pending delivery is not part of one."""
    newest = {(delivery.type, delivery.kind): delivery for delivery in pending}
    if not all(_is_burst(connection, delivery, now) for delivery in newest.values()):
        return 0.0
    first = pending[0]
    settled = newest[first.type, first.kind].created_at + wait
    left = min(settled, first.created_at + _LONGEST_HOLD * wait) - now
    # More than `wait` can only be left if the clock was set back.
    return left if 0 < left <= wait else 0.0


def _is_burst(connection: Connection, delivery: Delivery, now: float) -> bool:
    since = now - _BURST_SECONDS
    if outbox.runs_alike(connection, delivery, since) >= _BURST_RUNS:
        return True
    if delivery.kind != Kind.STALL:
        return False
    # The first of many stalls can be told from a lone one: the other runs have gone quiet too.
    # So can the first of many recoveries: the others are still stalled.
    running, quiet, stalled = outbox.count_runs(connection, now)
    if delivery.type == ChangeType.RESOLVED:
        return stalled >= _BURST_RUNS - 1
    return quiet >= max(_BURST_RUNS - 1, running / 2)
