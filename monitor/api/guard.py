"""Decides who gets an answer, before any route sees the request."""

import hashlib
import hmac
import ipaddress
from collections.abc import Callable
from email.utils import formatdate
from functools import partial
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 64 * 1024

RESPONSE_HEADERS = {
    # plotly.js styles its charts inline; no script but our own files may run.
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'self'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}

_NEEDS_TOKEN = "The token is missing or wrong: send `Authorization: Bearer TOKEN`.", "Bearer"
_OWNER_ONLY = (
    "This daemon serves only the user who started it. To share it, its owner sets a token "
    "(--token or TRAINMON_TOKEN), which others send as `Authorization: Bearer TOKEN`.",
    'Bearer realm="owner"',
)


class Guard:
    def __init__(
        self, app: ASGIApp, *, host: str, token: Callable[[], str | None], public_url: str | None
    ):
        self._app = app
        self._token = token
        public = urlsplit(public_url or "")
        self._names = {"localhost", host.lower(), public.hostname}
        self._public_origin = f"{public.scheme}://{public.netloc}".lower()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["date"] = formatdate(usegmt=True)
                for name, value in RESPONSE_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        scope["state"]["is_admitted"] = partial(self._is_admitted, scope)
        await (self._refusal(scope) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if not self._token() and not self._is_own_name(headers.get("host", "localhost")):
            detail = "This host name is not known here: set public_url to it, or set a token."
            return JSONResponse({"detail": detail}, 403)
        if _is_public(scope["path"].removeprefix(scope["root_path"])):
            return None
        if self._is_from_another_origin(scope["method"], headers):
            return JSONResponse({"detail": "Pages on other origins may not use this API."}, 403)
        if not self._is_admitted(scope):
            detail, challenge = _NEEDS_TOKEN if self._token() else _OWNER_ONLY
            return JSONResponse({"detail": detail}, 401, {"www-authenticate": challenge})
        # Starlette's limit, which is for bodies of no declared length, would answer in plain text.
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return JSONResponse({"detail": f"A body may have {MAX_BODY_BYTES} bytes."}, 413)
        return None

    def _is_own_name(self, host: str) -> bool:
        """Anyone can point a DNS name at 127.0.0.1, and their page then shares our origin.

        An address cannot be repointed, and the port is whatever a tunnel made it.
        """
        try:
            name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
            if name not in self._names and not name.endswith(".localhost"):
                ipaddress.ip_address(name)
        except ValueError:
            return False
        return True

    def _is_from_another_origin(self, method: str, headers: Headers) -> bool:
        # The browser's own verdict holds whatever a proxy did to `Host`.
        if site := headers.get("sec-fetch-site"):
            follows_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
            return site not in ("same-origin", "none") and not follows_link
        # Over plain HTTP it gives none, except to loopback.
        origin = headers.get("origin", "").lower()
        if not origin or origin == self._public_origin:
            return False
        # Another origin cannot add a header such as this without a preflight, which we refuse.
        hosts = (headers.get(name) for name in ("host", "x-forwarded-host"))
        return origin.partition("://")[2] not in [host.lower() for host in hosts if host]

    def _is_admitted(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        if not (token := self._token()):
            is_owner: bool = scope["state"]["peer"].is_own_user
            return is_owner and self._is_own_name(headers.get("host", "localhost"))
        scheme, _, given = headers.get("authorization", "").partition(" ")
        wanted = _digest(token.encode(errors="surrogateescape"))
        matches = hmac.compare_digest(_digest(given.strip().encode("latin-1")), wanted)
        return matches and scheme.lower() == "bearer"


def _is_public(path: str) -> bool:
    return path in ("/", "/healthz") or path.startswith("/static/")


def _digest(token: bytes) -> bytes:
    """Comparing digests takes the same time whatever the token's length."""
    return hashlib.sha256(token).digest()
