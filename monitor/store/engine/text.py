"""Makes any string fit to store: databases refuse lone surrogates, and PostgreSQL NULs."""

import json
import re

from sqlalchemy import Dialect, Text, TypeDecorator

from monitor.model.secrets import mask

_SURROGATE = re.compile("[\ud800-\udfff]")


def plain(text: str) -> str:
    """Drops NULs, and shows each byte that was not UTF-8 as a replacement character."""
    text = text.replace("\0", "")
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def log_text(text: str) -> str:
    """Text that came out of a log, so may hold a secret."""
    return mask(plain(text))


def quote_path(path: str) -> str:
    """A path must come back exactly, so an odd one is put in quotes with escapes, as Git does."""
    return json.dumps(path) if path.startswith('"') or plain(path) != path else path


class FilePath(TypeDecorator[str]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and quote_path(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return json.loads(value) if value and value.startswith('"') else value
