"""Fits text to a service's limits.

Sizes are UTF-8 bytes after escaping, which is never less than what any service counts.
"""

import re
from collections.abc import Callable, Sequence

Escape = Callable[[str], str]

_ELLIPSIS = "…"
_MAX_LINE_BYTES = 400
# Colour codes, control characters, line separators, direction overrides and lone surrogates.
_UNSHOWABLE = re.compile(
    "(?:\x1b\\[[0-9;]*[A-Za-z]|[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff])+"
)


def size(text: str) -> int:
    return len(text.encode())


def one_line(text: str) -> str:
    return _UNSHOWABLE.sub(" ", text).strip()


def fit(text: str, limit: int, escape: Escape = str) -> str:
    """Cuts between characters, so never inside an escape."""
    if size(whole := escape(text)) <= limit:
        return whole
    room, kept = limit - size(_ELLIPSIS), []
    for piece in map(escape, text):
        room -= size(piece)
        if room < 0:
            break
        kept.append(piece)
    return "".join(kept) + _ELLIPSIS


def fit_lines(lines: Sequence[str], limit: int, escape: Escape = str) -> str:
    """Drops lines from the middle: the first says where trouble began, the last what it is."""
    kept = [fit(line, min(limit, _MAX_LINE_BYTES), escape) for line in lines]
    shown = kept
    while size("\n".join(shown)) > limit:
        del kept[(len(kept) - 1) // 2]
        middle = len(kept) // 2
        shown = [*kept[:middle], _ELLIPSIS, *kept[middle:]]
    return "\n".join(shown)


def fit_names(names: Sequence[str], limit: int, escape: Escape = str) -> str:
    room = limit - len(f" and {len(names)} more")
    kept: list[str] = []
    for name in map(escape, names):
        room -= size(name) + len(", ")
        if room < 0:
            return f"{', '.join(kept)} and {len(names) - len(kept)} more"
        kept.append(name)
    return ", ".join(kept)


def without_backticks(text: str) -> str:
    """Nothing escapes a backtick inside a code block, so a look-alike stands in."""
    return text.replace("`", "ˋ")
