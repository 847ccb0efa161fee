"""Serves under `public_url`'s path too, for proxies that pass their prefix on."""

from urllib.parse import quote, unquote, urlsplit

from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send


class PathPrefix:
    def __init__(self, app: ASGIApp, *, public_url: str | None) -> None:
        self._app = app
        self._prefix = unquote(urlsplit(public_url or "").path).rstrip("/")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["path"] == self._prefix:
            # The page's relative links need the slash.
            app = RedirectResponse(quote(f"{self._prefix}/"))
        elif scope["path"].startswith(f"{self._prefix}/"):
            scope = {**scope, "root_path": self._prefix}
        await app(scope, receive, send)
