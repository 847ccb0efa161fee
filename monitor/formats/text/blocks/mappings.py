"""Reads a printed dict of settings or a `Namespace(…)` without evaluating it."""

import re

from monitor.formats.numbers import parse_number

_MAX_ENTRIES = 5000
_MAX_DEPTH = 8
_STRING = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
_TOKEN = re.compile(
    rf"""(?:['"](?P<quoted>(?:[^'"\\]|\\.){{1,200}}+)['"]\s?:|(?<![\w.])(?P<bare>[A-Za-z_][\w.]*+)=)\s*+"""
    rf"(?:(?P<section>\{{|\w{{0,60}}(?:Namespace|Config|Arguments|Args|dict)\()"
    rf"|(?:(?:np\.\w{{1,10}}|tensor)\(|\[)?+(?P<value>{_STRING}|<[^<>]{{0,200}}+>|[^,(){{}}\[\]]*+))"
    rf"|{_STRING}|(?P<open>[({{])|(?P<close>[)}}])"
)


def parse_mapping(text: str) -> dict[str, object]:
    """Nested keys are joined with `/`. A list gives its first item. Only a float is not text."""
    values: dict[str, object] = {}
    sections: list[str] = []
    for token in _TOKEN.finditer(text):
        key = token["quoted"] or token["bare"]
        if token["close"]:
            del sections[-1:]
        elif token["open"] or token["section"]:
            sections.append(f"{key}/" if key else "")
        elif key and len(sections) <= _MAX_DEPTH:
            value = token["value"].strip().strip("'\"")
            number = parse_number(value) if "." in value else None
            values.setdefault("".join(sections) + key, value if number is None else number)
            if "(" in text[max(token.end("quoted"), token.end("bare")) : token.start("value")]:
                sections.append("")
            if len(values) >= _MAX_ENTRIES:
                break
    return values
