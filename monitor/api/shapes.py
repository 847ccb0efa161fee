"""Parameters and answers that several routes share."""

from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import HTTPException, Path, Query, Response
from typing_extensions import TypedDict

# The largest integer that both databases hold and every JSON reader reads exactly.
MAX_INTEGER = 2**53
DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000

Id = Annotated[int, Path(ge=0, le=MAX_INTEGER)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)]
After = Annotated[
    int | None, Query(ge=0, le=MAX_INTEGER, description="The `next` of the page before.")
]
OptionalInteger = Annotated[int | None, Query(ge=0, le=MAX_INTEGER)]

_T = TypeVar("_T")


class Page(TypedDict):
    next: int | None


class Problem(TypedDict):
    detail: str | list[dict[str, Any]]


class Json(Response):
    """An answer that is encoded where it was read.

    FastAPI would validate a plain value on a second worker thread, and beside a busy collector
    each change of thread means another wait for the interpreter's lock.
    """

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


def answers_with(media_type: str) -> dict[str, Any]:
    """Route options for a success that is no JSON. OpenAPI then still shows its errors as JSON."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


def found(value: _T | None, what: str) -> _T:
    if value is None:
        raise HTTPException(404, f"There is no {what}.")
    return value
