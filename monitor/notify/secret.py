"""Settings that must never be shown: written out, or named by a variable or a file."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic_core import CoreSchema, core_schema

from monitor.model.errors import TrainmonError

_MAX_FILE_BYTES = 65536


class Secret:
    """A secret is looked up only when needed, so commands that send nothing work without it."""

    def __init__(self, written: object) -> None:
        match written:
            case Secret():
                self._source, self._text = written._source, written._text
            case str():
                self._source, self._text = "text", written
            case {"env": str(name), **rest} if not rest:
                self._source, self._text = "env", name
            case {"file": str(path), **rest} if not rest:
                self._source, self._text = "file", path
            case _:
                raise ValueError('must be a string, { env = "NAME" } or { file = "PATH" }')

    _source: str
    _text: str

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(
            cls, serialization=core_schema.to_string_ser_schema()
        )

    def __repr__(self) -> str:
        return "***"

    @property
    def file(self) -> Path | None:
        return Path(os.path.expanduser(self._text)) if self._source == "file" else None

    def reveal(self, what: str) -> str:
        """`what` names the setting in an error."""
        if self._source == "env":
            value, where = os.environ.get(self._text, ""), f": the variable {self._text} is not set"
        elif self._source == "file":
            value, where = _read(self._text, what), f": the file {self._text} is empty"
        else:
            value, where = self._text, " is empty"
        if not value.strip():
            raise TrainmonError(what + where)
        return value.strip()

    def reveal_url(self, what: str) -> str:
        url = self.reveal(what)
        if problem := url_problem(url):
            raise TrainmonError(f"{what} {problem}")
        return url


def url_problem(url: str) -> str | None:
    """Says what is wrong with the URL without quoting it, since it may be a secret."""
    if " " in url or not url.isprintable():
        return "has a space or a control character in it"
    if not url.lower().startswith(("http://", "https://")):
        return "must start with http:// or https://"
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
    except ValueError:
        host = b""
    if not host:
        return "has no valid host name"
    try:
        _ = parts.port
    except ValueError:
        return "has no valid port number"
    return None


def _read(path: str, what: str) -> str:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            return file.read(_MAX_FILE_BYTES)
    except OSError as error:
        raise TrainmonError(f"{what}: cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise TrainmonError(f"{what}: {path} is not UTF-8 text") from None
