"""Hides the tokens, keys and passwords that jobs print, before their lines are stored or sent.

A secret is known by its place, as in a URL, by the name in front of it, or by its look alone.
"""

from monitor.model.secrets import by_look, by_name, by_place

MASK = "***"


def mask(text: str) -> str:
    for finder in (by_place, by_name, by_look):
        pieces, done = [], 0
        for start, end in sorted(finder.spans(text)):
            if start >= done:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        text = "".join([*pieces, text[done:]])
    return text
