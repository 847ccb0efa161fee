"""Masks secrets in what is saved again with every chunk, without going over it all each time."""

import json
import re
from collections.abc import Callable, Iterable, Sequence

from monitor.model.secrets import mask
from monitor.store.engine.text import log_text

_JSON_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"')
_REMEMBERED = 25_000

# Hashes of texts that needed no change, which are far smaller than the texts.
_plain_lines: set[int] = set()
_plain_in_state: set[int] = set()


def masked_lines(lines: Sequence[str]) -> Sequence[str]:
    new = [line for line in lines if hash(line) not in _plain_lines]
    changed = _changes(dict(zip(new, new, strict=True)), log_text)
    _remember(_plain_lines, (line for line in new if line not in changed))
    return [changed.get(line, line) for line in lines] if changed else lines


def masked_state(state: str) -> str:
    """Saved JSON, with the log lines in it masked. Paths, names and stray bytes stay exact."""
    texts = _JSON_STRING.findall(state) if '\\"' in state else state.split('"')[1::2]
    new = [text for text in set(texts) if hash(text) not in _plain_in_state]
    lines = {
        text: json.loads(f'"{text}"') if "\\" in text else text
        for text in new
        # Saved bytes are base64, which looks like a secret and may end in `=`.
        if (" " in text or "=" in text.rstrip("=")) and not text.startswith("/")
    }
    changed = _changes(lines, mask)
    _remember(_plain_in_state, (text for text in new if text not in changed))
    if not changed:
        return state
    return _JSON_STRING.sub(
        lambda found: json.dumps(changed[found[1]]) if found[1] in changed else found[0], state
    )


def _changes(lines: dict[str, str], change: Callable[[str], str]) -> dict[str, str]:
    together = "\n".join(lines.values())
    if not lines or change(together) == together:
        return {}
    return {key: changed for key, line in lines.items() if (changed := change(line)) != line}


def _remember(known: set[int], texts: Iterable[str]) -> None:
    if len(known) > _REMEMBERED:
        known.clear()
    known.update(map(hash, texts))
