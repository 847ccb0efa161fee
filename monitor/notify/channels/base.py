"""What every channel has: its settings, its service's limits and a way to send."""

from __future__ import annotations

import re
from abc import abstractmethod
from datetime import time
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from pydantic import Field, field_validator

from monitor.notify.routing import NAME_PATTERN, Route

if TYPE_CHECKING:
    from monitor.notify.notice import Envelope
    from monitor.notify.transport import Transport

_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3])((?::[0-5]\d){1,2}(?:Z|[-+]\d\d:\d\d)?)")

Secrets = dict[str, str]
"""A channel's secret settings, looked up."""


class Rate(NamedTuple):
    burst: int
    """Messages that may go at once."""
    every: float
    """Seconds between those that follow."""


class Answer(NamedTuple):
    status: int
    reason: str
    body: str
    retry_after: float | None


class SendError(Exception):
    """One try to send a message failed. The text says how."""

    def __init__(
        self,
        text: str,
        *,
        final: bool = False,
        unreachable: bool = False,
        wait: float | None = None,
    ) -> None:
        super().__init__(text)
        self.final = final
        """Trying this message again would not help."""
        self.unreachable = unreachable
        """The service never saw the message, so any other would have failed too."""
        self.wait = wait
        """Seconds that the service asked us to wait before the next request."""


class PartlySent(SendError):
    """The message has reached some of its recipients."""

    def __init__(self, text: str, deferred: tuple[str, ...]) -> None:
        super().__init__(text, final=not deferred)
        self.deferred = deferred
        """The recipients who asked for another try."""


class Channel(Route):
    RATE: ClassVar[Rate | None] = None
    GROUPS: ClassVar[bool] = True
    """People read this channel, so a burst of alerts becomes one message."""
    STAYS_OPEN: ClassVar[bool] = False
    """The service keeps paging until it is sent the resolution."""

    type: str = Field(description="The service.")
    name: str | None = Field(
        None, pattern=NAME_PATTERN, description="By default the type and a hash of the address."
    )
    notes: tuple[Literal["started", "finished"], ...] = Field(
        (), description="Also tell when a run has `started` or `finished`."
    )
    remind_every: float | None = Field(
        None, gt=0, description="Seconds between reminders of an unacknowledged critical alert."
    )
    digest_at: time | None = Field(
        None, description="The local time of day at which a report of the last day is sent."
    )

    @field_validator("digest_at", mode="before")
    @classmethod
    def _is_a_time_of_day(cls, written: object) -> time | None:
        if written is None or isinstance(written, time):
            return written
        if not (isinstance(written, str) and (found := _TIME_OF_DAY.fullmatch(written.strip()))):
            raise ValueError('must be a time of day such as "08:00"')
        return time.fromisoformat(found[1].zfill(2) + found[2])

    @abstractmethod
    def look_up(self) -> Secrets:
        """Reads the channel's secrets. Raises TrainmonError if one is missing or malformed."""

    def address(self, secrets: Secrets) -> str:
        """What tells this channel from others of its type."""
        return secrets["url"]

    @abstractmethod
    async def send(self, envelope: Envelope, secrets: Secrets, transport: Transport) -> str:
        """Returns what the service answered, or raises SendError."""
