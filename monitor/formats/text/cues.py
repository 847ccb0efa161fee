"""Finds the few lines that may say something, without looking at the others one by one."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import re2  # type: ignore[import-untyped]

WIPE = b" " * 16
"""tqdm blanks its bar with a record of nothing but spaces, at least so many."""


@lru_cache(maxsize=64)
def compile_pattern(regex: str | bytes, *, within_lines: bool = False) -> Any:
    """RE2 takes linear time whatever the regex and the line. Raises ValueError."""
    options = re2.Options()
    options.log_errors = False
    options.never_nl = options.never_capture = within_lines
    try:
        return re2.compile(regex, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"{reason} (RE2 has no look-around or back-references)") from None


def any_of(words: Iterable[str]) -> str:
    """A regex for these words in any letter case."""
    return "(?i:" + "|".join(map(_as_word, sorted(set(words)))) + ")"


def literal(text: str) -> str:
    return "".join(f"\\x{{{ord(letter):x}}}" for letter in text)


def _as_word(word: str) -> str:
    """One such as `bce` would also be found in many an address or hash."""
    is_hex = set(word) <= set("abcdef")
    return rf"(?:\b|[g-z_]){word}" if is_hex else str(re2.escape(word))


class Finder:
    """It remembers its last find in a chunk, so that no byte is searched twice."""

    def __init__(self, regex: str) -> None:
        self._search = compile_pattern(regex.encode(), within_lines=True).search
        self._data, self._from, self._found = b"", 0, -1

    def next_in(self, data: bytes, position: int) -> int:
        """Where the first record with a match starts, from `position` on, or else the end."""
        if data is not self._data or not self._from <= position <= self._found:
            self._data, self._from, found = data, position, self._search(data, position)
            start = found.start() if found else len(data)
            line = max(position, data.rfind(b"\n", position, start) + 1)
            self._found = max(line, data.rfind(b"\r", line, start) + 1)
        return self._found

    def is_in(self, record: bytes) -> bool:
        return self._search(record) is not None

    def forget(self) -> None:
        self._data = b""
