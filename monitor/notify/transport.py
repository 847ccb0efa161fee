"""HTTP requests and TLS for the channels, with errors that reveal no secret."""

import asyncio
import contextlib
import logging
import math
import os
import re
import ssl
import time
from collections.abc import Iterable, Mapping
from email.utils import parsedate_to_datetime
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

import httpx

from monitor import __version__
from monitor.model.errors import TrainmonError
from monitor.model.proxies import proxy_for
from monitor.model.secrets import MASK, mask
from monitor.notify.channels.base import Answer, SendError
from monitor.notify.text import fit, one_line

_MAX_ANSWER_BYTES = 4096
_BODY_SECONDS = 1.0
_MAX_QUOTE_BYTES = 160
_MIN_SECRET_LENGTH = 6

# Both libraries log the URL of each request, and a webhook's URL is a secret.
logging.getLogger("httpx").setLevel(logging.WARNING)
logging.getLogger("httpcore").setLevel(logging.WARNING)


class Transport:
    """Sets no time limit, since the caller puts one on the whole try."""

    def __init__(self, ca_file: Path | None) -> None:
        self._ca_file = ca_file and ca_file.expanduser()
        if ca_file:
            _ = self.tls

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """Trusts the system's authorities, httpx's own and the user's."""
        try:
            context = httpx.create_ssl_context()
        except OSError as error:
            raise TrainmonError(f"SSL_CERT_FILE cannot be used: {cause_of(error)}") from None
        context.load_default_certs()
        try:
            if self._ca_file:
                context.load_verify_locations(self._ca_file)
        except OSError as error:
            raise TrainmonError(f"ca_file {self._ca_file}: {cause_of(error)}") from None
        return context

    async def warm_up(self) -> None:
        """Loads now what the first request would, so that the first alert does not wait for it."""
        import anyio

        await anyio.sleep(0)
        with contextlib.suppress(TrainmonError):  # Each try will report the same error.
            self._client(None)

    def _client(self, proxy: str | None) -> httpx.AsyncClient:
        """Each request gets its own: alerts are rare, and a connection that old is often dead."""
        return httpx.AsyncClient(
            verify=self.tls,
            proxy=proxy,
            trust_env=False,
            timeout=None,
            headers={"User-Agent": f"trainmon/{__version__}", "Accept-Encoding": "identity"},
        )

    async def request(
        self, method: str, url: str, body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> Answer:
        try:
            async with (
                self._client(proxy_for(url)) as client,
                client.stream(method, url, content=body, headers=headers) as response,
            ):
                return Answer(
                    response.status_code,
                    response.reason_phrase,
                    await _start_of_body(response),
                    _seconds(response.headers.get("Retry-After", "")),
                )
        except httpx.ProxyError:
            raise SendError("the proxy refused the request", unreachable=True) from None
        except httpx.ConnectError as error:
            raise SendError(f"cannot connect: {cause_of(error)}", unreachable=True) from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise SendError(f"the request broke off: {cause_of(error)}") from None


def cause_of(error: BaseException) -> str:
    """Says what went wrong without the error's own text, which may hold the URL."""
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({link.verify_message.partition(',')[0]})"
        if isinstance(link, ssl.SSLError):
            return f"TLS failed ({link.reason})"
        if isinstance(link, OSError) and link.errno:
            return os.strerror(link.errno) if link.errno > 0 else "the host name is not known"
        inner = link.exceptions[0] if isinstance(link, BaseExceptionGroup) else None
        link = inner or link.__cause__ or link.__context__
    return type(error).__name__


def quote(text: str, secrets: Iterable[str]) -> str:
    """Makes a service's answer safe to store, since error pages often repeat the request."""
    pieces = (piece for secret in secrets for piece in _pieces(secret) if piece)
    return fit(one_line(mask(scrub(text, pieces))), _MAX_QUOTE_BYTES)


def scrub(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def _pieces(secret: str) -> list[str]:
    if "://" not in secret:
        return [secret]
    url = urlsplit(secret)
    words = re.split(r"[/?&=:@]", f"{secret}/{unquote(secret)}")
    path = url.path if len(url.path) > 1 else ""
    return [secret, path, *(word for word in words if len(word) >= _MIN_SECRET_LENGTH)]


async def _start_of_body(response: httpx.Response) -> str:
    body = b""
    # The status has already said how it went, so a body that breaks off or never ends is no fault.
    with contextlib.suppress(httpx.HTTPError, TimeoutError):
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) >= _MAX_ANSWER_BYTES:
                    break
    return body[:_MAX_ANSWER_BYTES].decode(errors="replace")


def _seconds(retry_after: str) -> float | None:
    """The header holds either seconds or a date."""
    try:
        seconds = float(retry_after)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return seconds if math.isfinite(seconds) and seconds > 0 else None
