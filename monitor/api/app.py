"""Puts the routes and the middleware together."""

from collections.abc import Callable

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.gzip import GZipMiddleware

from monitor import __version__
from monitor.api.guard import MAX_BODY_BYTES, Guard
from monitor.api.prefix import PathPrefix
from monitor.api.routes import (
    alerts,
    assets,
    health,
    logs,
    overview,
    prometheus,
    report,
    runs,
    silences,
    stream,
)
from monitor.api.services import Services
from monitor.api.shapes import Json, Problem
from monitor.model.errors import TrainmonError

# Compressing less would cost a busy daemon more time than it saves on the wire.
COMPRESS_FROM_BYTES = 16 * 1024


def create_app(
    services: Services, *, host: str, token: Callable[[], str | None], public_url: str | None
) -> FastAPI:
    app = FastAPI(
        title="trainmon",
        version=__version__,
        # Both of FastAPI's documentation pages load their scripts from another host.
        docs_url=None,
        redoc_url=None,
        # A redirect would be built from `Host`, which a proxy may have changed.
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={TrainmonError: _unavailable, RequestValidationError: _invalid},
    )
    app.state.services = services
    # This puts the token into the OpenAPI document. `Guard` checks it, so no route can forget to.
    bearer = HTTPBearer(auto_error=False, description="Needed if the daemon has a token.")
    for module in (runs, logs, alerts, silences, stream, overview, report, prometheus):
        app.include_router(
            module.router,
            dependencies=[Depends(bearer)] if token() else [],
            responses={"4XX": {"model": Problem}, 503: {"model": Problem}},
        )
    app.include_router(health.router)
    app.include_router(assets.router)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.add_middleware(GZipMiddleware, minimum_size=COMPRESS_FROM_BYTES, compresslevel=1)
    app.add_middleware(Guard, host=host, token=token, public_url=public_url)
    app.add_middleware(PathPrefix, public_url=public_url)
    return app


async def _unavailable(request: Request, error: TrainmonError) -> Response:
    return Json({"detail": str(error)}, 503, {"retry-after": "2"})


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    if isinstance(error.body, bytes):  # As from a plain `curl -d`.
        return Json({"detail": "Send the body with `Content-Type: application/json`."}, 422)
    # FastAPI's own handler echoes the input, and fails on a NaN or a lone surrogate in it.
    problems = [{key: each[key] for key in ("type", "loc", "msg")} for each in error.errors()]
    return Json({"detail": problems}, 422)
