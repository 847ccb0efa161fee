"""Channels that post JSON to a URL."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

from pydantic import Field

from monitor.notify.channels.base import Answer, Channel, Secrets, SendError
from monitor.notify.notice import Envelope
from monitor.notify.secret import Secret
from monitor.notify.transport import Transport

_GONE_SECONDS = 3600
_PASSING = {408, 425, 429}
_OVERLOADED = {429, 502, 503, 504}


class Post(NamedTuple):
    url: str
    body: bytes
    headers: dict[str, str] | None = None


class HttpChannel(Channel):
    GONE: ClassVar[frozenset[int]] = frozenset()
    """Statuses after which the service asks not to be sent more."""

    url: Secret = Field(description="Where to post.")

    def look_up(self) -> Secrets:
        return {"url": self.url.reveal_url("url")}

    @abstractmethod
    def post(self, envelope: Envelope, secrets: Secrets) -> Post: ...

    def retry_after(self, answer: Answer) -> float | None:
        return answer.retry_after

    async def send(self, envelope: Envelope, secrets: Secrets, transport: Transport) -> str:
        url, body, headers = self.post(envelope, secrets)
        headers = {"Content-Type": "application/json", **(headers or {})}
        answer = await transport.request("POST", url, body, headers)
        status = answer.status
        said = f"HTTP {status} {answer.reason}".strip()
        if 200 <= status < 300:
            return said
        if answer.body.strip() and not answer.body.lstrip().startswith("<"):
            said += f": {answer.body}"
        if status >= 500 or status in _PASSING:
            raise SendError(said, unreachable=status in _OVERLOADED, wait=self.retry_after(answer))
        raise SendError(said, final=True, wait=_GONE_SECONDS if status in self.GONE else None)
