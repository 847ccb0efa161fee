"""Each channel's position, back-off and lease, shared by all the notifiers that know it."""

from collections.abc import Collection

from msgspec import Struct, structs
from sqlalchemy import Connection, bindparam, select

from monitor.store.engine.delivery_tables import channels
from monitor.store.engine.driver import database_time, insert_if_new
from monitor.store.engine.tables import alerts


class ChannelStatus(Struct):
    name: str
    last_change_id: int
    """Alert changes up to this one have been turned into deliveries."""
    seen_at: float
    holder: str | None = None
    """The notifier that is sending right now. Only one may, which keeps messages in order."""
    held_until: float = 0.0
    not_before: float = 0.0
    """The end of a back-off."""
    rested_at: float = 0.0
    """When the service's rate limit will allow a full burst again."""
    failures: int = 0
    failing_since: float | None = None
    delivered_at: float | None = None
    reported: bool = False
    """A `channel_failed` alert is firing for this channel."""
    digested_at: float | None = None
    """When its last digest was made, or else when it first asked for one."""


_WAIT = (
    select(*channels.c[ChannelStatus.__struct_fields__])
    .where(channels.c.name == bindparam("channel"))
    .with_for_update()
)
_SKIP = _WAIT.with_for_update(skip_locked=True)
_SAVE = channels.update().where(channels.c.name == bindparam("channel"))


def clock(connection: Connection) -> float:
    """The database's time, since hosts that share a lease may disagree about theirs."""
    return connection.execute(select(database_time(connection))).scalar_one()


def add(connection: Connection, name: str, last_change_id: int) -> ChannelStatus | None:
    """None if the channel is known. A new one is locked until the transaction ends."""
    status = ChannelStatus(name, last_change_id, seen_at=clock(connection))
    added = connection.execute(insert_if_new(connection, channels), structs.asdict(status))
    return status if added.rowcount else None


def lock(connection: Connection, name: str, *, wait: bool) -> ChannelStatus | None:
    """None if the channel is unknown or, without `wait`, locked by another transaction."""
    row = connection.execute(_WAIT if wait else _SKIP, {"channel": name}).first()
    return ChannelStatus(*row) if row else None


def save(connection: Connection, status: ChannelStatus) -> None:
    connection.execute(_SAVE, {"channel": status.name, **structs.asdict(status)})


def subject_of(connection: Connection, alert_id: int) -> str | None:
    """The channel that a `channel_failed` alert is about."""
    key: str | None = connection.scalar(select(alerts.c.key).where(alerts.c.id == alert_id))
    return key


def retire(connection: Connection, unseen_since: float, but: Collection[str]) -> list[str]:
    """Forgets the channels that no notifier has known since then, and names them."""
    unseen = select(channels.c.name).where(channels.c.seen_at < unseen_since)
    names = list(connection.scalars(unseen.where(channels.c.name.not_in(but)).with_for_update()))
    connection.execute(channels.delete().where(channels.c.name.in_(names)))
    return names


def behind(connection: Connection, names: Collection[str], last_change_id: int) -> int:
    """How many of these channels have yet to hear of that change."""
    late = channels.c.name.in_(names) & (channels.c.last_change_id < last_change_id)
    return len(connection.scalars(select(channels.c.name).where(late)).all())
