"""Tells from a sample of a file whether to read it, and how.

The readers themselves are asked what they make of it, so sniffing has no words of its own for
steps and losses. While a file may still grow, a verdict that more bytes could overturn is withheld.
"""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from monitor.formats.encoding import Recoder
from monitor.formats.patterns import UserPattern
from monitor.formats.sniffing.hints import Hint, hint_of, is_event_file, reason_never_to_read
from monitor.formats.sniffing.shapes import Shape, document_shape, json_lines_shape, table_shape
from monitor.formats.sniffing.signs import CONVINCING, code_lines, output_lines, signs_of_training
from monitor.formats.text.cues import compile_pattern
from monitor.formats.text.line import OWN_PREFIX
from monitor.model.files import FileKind

HEAD_BYTES = 64 * 1024

# A terminal is sent bells, backspaces and escapes, but none of these control characters.
_BINARY = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_MARKUP = re.compile(r"```|#+ ")
_IN_JSON = re.compile(r'\s*+(?:"|\{".*,$)')
_SEARCHED_CHARS = 400
_AT_EACH_END = 100


class Unrecognised(NamedTuple):
    reason: str
    may_change: bool = False
    """A log can begin like this, so the rest of the file is worth a look: see `sniff_end`."""


Verdict = FileKind | Unrecognised | None

_CODE_OR_PROSE = Unrecognised("source code or prose", may_change=True)
_NO_SIGN = Unrecognised("text with no sign of a training log", may_change=True)
_KINDS = {
    Shape.MESSAGES: FileKind.LOG,
    Shape.MEASUREMENTS: FileKind.METRICS,
    Shape.TABLE: FileKind.TABLE,
    Shape.HISTORY: FileKind.DOCUMENT,
}


def sniff(name: str, head: bytes, *, whole: bool, patterns: Sequence[UserPattern] = ()) -> Verdict:
    """None if it is too early to tell.

    `name` is best given with its folders. `head` is the first `HEAD_BYTES` at most, and `whole`
    says that no more will come.
    """
    hint, cut = hint_of(name), len(head) >= HEAD_BYTES
    final = whole or cut
    if is_event_file(head) or (hint is Hint.EVENTS and final and b"\0\0\0\0" in head):
        return FileKind.EVENTS
    if reason := reason_never_to_read(name, head):
        return Unrecognised(reason)
    every_line = _lines_of(head)
    lines = [line for line in every_line if not _BINARY.search(line)]
    verdict: Verdict
    if 2 * sum(map(len, lines)) < sum(map(len, every_line)) and not signs_of_training(lines):
        verdict = Unrecognised("binary data", may_change=True)
    elif lines and all(line.startswith((OWN_PREFIX, "nohup: ")) for line in lines):
        verdict = Unrecognised("trainmon's own messages", may_change=True)
    elif hint is Hint.CODE_OR_PROSE:
        needed = CONVINCING if any(map(_MARKUP.match, lines)) or code_lines(lines) else 1
        verdict = FileKind.LOG if signs_of_training(lines) >= needed else _CODE_OR_PROSE
    elif hint is Hint.LOG and not final:
        verdict = FileKind.LOG
    else:
        verdict = _sniff_text(name, hint, lines, is_whole=whole and not cut, final=final)
    if not isinstance(verdict, Unrecognised):
        return verdict
    if hint is not Hint.CODE_OR_PROSE and _matches(patterns, lines):
        return FileKind.LOG
    return verdict if final else None


def sniff_end(end: bytes, patterns: Sequence[UserPattern] = ()) -> FileKind | None:
    """The kind of a file whose head was no log's, if its last `HEAD_BYTES` show training."""
    lines = _lines_of(end)[1:]
    if shape := json_lines_shape(lines[:-1] or lines):
        return _KINDS.get(shape)
    unquoted = [line for line in lines if not _IN_JSON.match(line)]
    is_log = signs_of_training(unquoted) > max(2, 2 * code_lines(unquoted))
    return FileKind.LOG if is_log or _matches(patterns, lines) else None


def _lines_of(sample: bytes) -> list[str]:
    """Each keeps its line end. NULs prove nothing, since network file systems leave such holes."""
    text = Recoder().feed(sample).replace(b"\0", b"")
    return [line.decode() for line in text.splitlines(keepends=True) if line.strip()]


def _matches(patterns: Sequence[UserPattern], lines: list[str]) -> bool:
    searches = [compile_pattern(pattern.regex).search for pattern in patterns]
    return any(search(line[:_SEARCHED_CHARS].rstrip()) for search in searches for line in lines)


def _sniff_text(name: str, hint: Hint, lines: list[str], *, is_whole: bool, final: bool) -> Verdict:
    # A bar has no line end; any other unfinished line may yet turn out to be anything.
    ended = [line for line in lines if is_whole or line.endswith(("\n", "\r")) or "%|" in line]
    ended = ended or (lines if final else [])
    shape = json_lines_shape(ended) or table_shape(name, ended)
    if shape is None or (shape is Shape.MEASUREMENTS and len(ended) == 1 and hint is not Hint.DATA):
        # One record may as well be a config, or a `.json` file of results.
        document = document_shape(name, lines, hint)
        shape = document if document is Shape.CONFIG or hint is Hint.DOCUMENT else shape or document
    if shape in _KINDS:
        return _KINDS[shape]
    if shape is Shape.CONFIG:
        # Under any other name, settings may be the first thing that a job prints.
        return FileKind.DOCUMENT if final or hint is Hint.DOCUMENT else None
    if hint is Hint.LOG:
        return FileKind.LOG
    if shape is not None or not lines:
        return Unrecognised(shape.value if shape else "empty", may_change=True)
    return _sniff_free_text(name, hint, ended, final=final)


def _sniff_free_text(name: str, hint: Hint, lines: list[str], *, final: bool) -> Verdict:
    in_log_folder = PurePath(name).parent.name.lower() in ("log", "logs")
    ends = lines[:_AT_EACH_END] + lines[_AT_EACH_END:][-_AT_EACH_END:]
    output, code = output_lines(ends), code_lines(ends)
    is_code = code >= max(0.02 * len(ends), output / 2, 1) and not in_log_folder
    if is_code or (lines and lines[0].startswith("#!/")):
        # Some trainers open their log with their own source.
        needed = min(CONVINCING, 3 * code)
        return FileKind.LOG if signs_of_training(lines) >= needed else _CODE_OR_PROSE
    is_output = hint is not Hint.DATA and (in_log_folder or output >= 0.1 * len(ends))
    if is_output and len(lines) > (0 if final else 1):
        return FileKind.LOG
    return FileKind.LOG if signs_of_training(lines) > min(2, len(lines) // 100) else _NO_SIGN
