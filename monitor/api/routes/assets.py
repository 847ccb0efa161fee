"""The dashboard's own files, and the chart library from its Python package."""

import gzip
import hashlib
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

DASHBOARD = Path(__file__).parent.parent / "dashboard"
# Not from `mimetypes`, which trusts the machine's own tables: browsers refuse a mistyped module.
MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}

router = APIRouter(include_in_schema=False)


@dataclass(frozen=True)
class _Asset:
    gzipped: bytes
    media_type: str
    etag: str


@router.api_route("/", methods=["GET", "HEAD"])
def page(request: Request) -> Response:
    return static_file("index.html", request)


@router.api_route("/static/{name:path}", methods=["GET", "HEAD"])
def static_file(name: str, request: Request) -> Response:
    if name not in _files():
        raise HTTPException(404)
    asset = _load(_files()[name])
    headers = {"etag": asset.etag, "cache-control": "no-cache", "vary": "accept-encoding"}
    if asset.etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        headers["content-encoding"] = "gzip"
        return Response(asset.gzipped, headers=headers, media_type=asset.media_type)
    return Response(gzip.decompress(asset.gzipped), headers=headers, media_type=asset.media_type)


@cache
def _files() -> dict[str, Path]:
    """All that may be served, so a request's text never becomes a path."""
    own = (path for path in DASHBOARD.rglob("*") if path.suffix in MEDIA_TYPES)
    plotly = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return {path.relative_to(DASHBOARD).as_posix(): path for path in own} | {
        "plotly.js": Path(str(plotly))
    }


@cache
def _load(path: Path) -> _Asset:
    content = path.read_bytes()
    etag = f'W/"{hashlib.sha256(content).hexdigest()[:20]}"'
    return _Asset(gzip.compress(content, 6), MEDIA_TYPES[path.suffix], etag)
