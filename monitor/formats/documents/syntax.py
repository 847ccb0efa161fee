"""JSON, TOML or YAML, told apart by content and read as leniently as is safe."""

import json
import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from pydantic_core import from_json

from monitor.formats.documents.pasted import unwrap
from monitor.formats.errors import HalfWritten, Unreadable

MAX_CONFIG_CHARS = 2**20
MAX_NESTING = 64
MAX_EXPANDED_CHARS = 4 * 2**20
MAX_TITLE_LINES = 10

Syntax = Literal["JSON", "TOML", "YAML"]

_OPENINGS: tuple[tuple[Syntax, re.Pattern[str]], ...] = (
    ("TOML", re.compile(r"\s*(?:\[\[?[A-Za-z_][\w.-]*\]\]?\s*(?:#|$)|[\w.\"-]+\s*=)")),
    ("JSON", re.compile(r"\s*(?:\{\s*(?:[\"'“}/]|\w+:|$)|\[\s*(?:[{\"\]]|$))")),
    ("YAML", re.compile(r"\s*(?:---|%YAML|!!|[\w./\"'-]+ *:(?:\s+[^\s{]|\s*$|\s*\{.*\}))")),
)
_COMMENT = re.compile(r"\s*(?:#|//|$)")
_JSON_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_JSON_EXTRAS = re.compile(
    rf"({_JSON_STRING})|(?://|#)[^\n]*+|/\*.*?(?:\*/|\Z)|,(?=\s*+[\]}}])"
    r"|\b((?i:true|false|null|none|nan|inf|infinity))\b",
    re.DOTALL,
)
_JSON_WORDS = {"none": "null", "nan": "NaN", "inf": "Infinity", "infinity": "Infinity"}
_QUOTES = str.maketrans("“”‘’−", "\"\"''-")
_DEEP_KEY = re.compile(
    rf"(?:\.[ \t]*+(?:[\w-]++|{_JSON_STRING}+|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}"
)


def _locate(text: str) -> tuple[Syntax, str] | None:
    """The syntax of unwrapped text, and that text with any title blanked out."""
    start = titles = 0
    while start < len(text) and titles <= MAX_TITLE_LINES:
        end = text.find("\n", start) + 1 or len(text)
        line = text[start : min(end, start + 1000)]
        if not _COMMENT.match(line):
            # `config.json:` above a brace is a title, and no YAML key.
            is_above_brace = text[end : end + 200].lstrip("\n").startswith("{")
            for syntax, opening in _OPENINGS:
                if opening.match(line) and not (syntax == "YAML" and is_above_brace):
                    # The line ends stay, so that an error gives the file's own line number.
                    return syntax, "\n" * text.count("\n", 0, start) + text[start:]
            titles += 1
        start = end
    return None


def load(name: str, text: str, *, partial: bool = False) -> tuple[object, str | None]:
    """The document and, if it is JSON, the text after it. Nothing marks where the others end.

    `partial` takes what there is of JSON that stops short.
    """
    text = unwrap(text)
    if not text.strip():
        raise HalfWritten(f"{name}: the file is empty")
    located = _locate(text)
    if located is None:
        if all(_COMMENT.match(line) for line in text.split("\n")):
            return None, None
        raise Unreadable(f"{name}: not JSON, YAML or TOML")
    syntax, body = located
    try:
        if syntax == "JSON":
            return _json(name, body, partial)
        if len(body) > MAX_CONFIG_CHARS:
            limit = MAX_CONFIG_CHARS >> 20
            raise Unreadable(f"{name}: larger than the {limit} MiB limit for {syntax}")
        return (_toml if syntax == "TOML" else _yaml)(name, body), None
    except RecursionError:
        raise Unreadable(f"{name}: nested too deeply") from None
    except ValueError as error:
        raise Unreadable(f"{name}: not valid {syntax}: {str(error).splitlines()[0]}") from None


def _json(name: str, body: str, partial: bool) -> tuple[object, str | None]:
    with suppress(json.JSONDecodeError):
        return _json_and_rest(body)
    body = _JSON_EXTRAS.sub(_as_plain_json, body if '"' in body else body.translate(_QUOTES))
    try:
        return _json_and_rest(body)
    except json.JSONDecodeError as error:
        bare = re.sub(_JSON_STRING, "", body)
        if bare.count("{") + bare.count("[") > bare.count("}") + bare.count("]"):
            if not partial:
                raise HalfWritten(f"{name}: the JSON stops before its closing bracket") from None
            return from_json(body, allow_partial=True), ""
        if len(body) <= MAX_CONFIG_CHARS and re.match(r"\s*\{\s*['\w]", body):
            return _yaml(name, body), None  # A printed Python dict is YAML's flow style.
        raise Unreadable(f"{name}: line {error.lineno} is not valid JSON: {error.msg}") from None


def _json_and_rest(body: str) -> tuple[object, str]:
    value, end = json.JSONDecoder(strict=False).raw_decode(body, len(body) - len(body.lstrip()))
    return value, body[end:]


def _as_plain_json(extra: re.Match[str]) -> str:
    word = (extra[2] or "").lower()
    return extra[1] or _JSON_WORDS.get(word, word) or "\n" * extra[0].count("\n")


def _toml(name: str, body: str) -> object:
    if _DEEP_KEY.search(body):  # tomllib takes quadratic time and memory over a dotted key
        raise RecursionError
    try:
        return tomllib.loads(body)
    except ValueError as error:
        if "end of document" in str(error):
            raise HalfWritten(f"{name}: the TOML stops in the middle of a value") from None
        raise


def _yaml(name: str, body: str) -> object:
    import yaml

    # The base loader builds only text, lists and mappings, whatever a `!!python` tag asks for.
    loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
    body = body.expandtabs(2)
    try:
        _check_yaml_size(name, yaml.parse(body, loader))
        return next((part for part in yaml.load_all(body, loader) if part), None)
    except yaml.MarkedYAMLError as error:
        if "end of stream" in (error.problem or ""):
            raise HalfWritten(f"{name}: the YAML stops in the middle of a value") from None
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Unreadable(f"{name}: line {line} is not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def _check_yaml_size(name: str, events: Iterable[object]) -> None:
    """Before it is built: libyaml recurses in C, where too deep a document ends the process."""
    import yaml

    size = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = size - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            size += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
        if len(opened) > MAX_NESTING:
            raise RecursionError
        if size > MAX_EXPANDED_CHARS:
            raise Unreadable(
                f"{name}: aliases expand past the {MAX_EXPANDED_CHARS >> 20} MiB limit"
            )
