"""Tells from a sample of a file whether to read it, and how.

While a file may still grow, a verdict that more bytes could overturn is withheld.
"""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

from monitor.formats.encoding import Recoder
from monitor.formats.sniffing.hints import Hint, hint_of, is_event_file, reason_never_to_read
from monitor.formats.sniffing.lines import LOOKED_AT_CHARS, Tally, tally
from monitor.formats.sniffing.shapes import Shape, document_shape, json_lines_shape, table_shape
from monitor.formats.text.line import OWN_PREFIX
from monitor.model.files import FileKind

if TYPE_CHECKING:
    from monitor.formats.patterns import UserPattern

HEAD_BYTES = 64 * 1024

_LINE_END = re.compile(r"[\r\n]")
# A terminal is sent bells, backspaces and escapes, but none of these control characters.
_BINARY = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_SOURCE_OPENING = re.compile(r"#!/|# \w[^\n]*\n[^`]*+`")
_MARKUP = re.compile(r"^(?:```|#+ )", re.MULTILINE)
_CONVINCING_LINES = 20
"""So many lines of training make a log of a file that otherwise looks like something else."""


class Unrecognised(NamedTuple):
    reason: str
    may_change: bool = False
    """A log can begin like this, so the rest of the file is worth a look: see `sniff_end`."""


Verdict = FileKind | Unrecognised | None

_WRITTEN = Unrecognised("source code or prose", may_change=True)
_NO_SIGN = Unrecognised("text with no sign of a training log", may_change=True)
_KINDS = {
    Shape.MESSAGES: FileKind.LOG,
    Shape.MEASUREMENTS: FileKind.METRICS,
    Shape.TABLE: FileKind.TABLE,
    Shape.HISTORY: FileKind.DOCUMENT,
}


def sniff(
    name: str, head: bytes, *, whole: bool, patterns: Sequence["UserPattern"] = ()
) -> Verdict:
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
    text = _text_of(head)
    legible = "\n".join(line for line in re.split(r"\r\n?|\n", text) if not _BINARY.search(line))
    verdict: Verdict
    if 2 * len(legible) < len(text) and not tally(_LINE_END.split(legible)).training:
        verdict = Unrecognised("binary data", may_change=True)
    elif text and all(line.startswith((OWN_PREFIX, "nohup: ")) for line in text.splitlines()):
        verdict = Unrecognised("trainmon's own messages", may_change=True)
    else:
        verdict = _sniff_text(name, hint, legible, final=final, cut=cut)
    if not isinstance(verdict, Unrecognised):
        return verdict
    if hint is not Hint.WRITTEN and _matches(patterns, legible):
        return FileKind.LOG
    return verdict if final else None


def sniff_end(end: bytes, patterns: Sequence["UserPattern"] = ()) -> FileKind | None:
    """The kind of a file whose head was no log's, if its last `HEAD_BYTES` show training."""
    text = _text_of(end)
    lines = [line for line in _LINE_END.split(text)[1:] if line.strip()]
    if shape := json_lines_shape(lines[:-1] or lines):
        return _KINDS.get(shape)
    counts = tally([line for line in lines if not line.lstrip().startswith('"')])
    is_log = counts.training > max(2, 2 * counts.written) or _matches(patterns, text)
    return FileKind.LOG if is_log else None


def _text_of(sample: bytes) -> str:
    """NULs prove nothing, since network file systems leave such holes in logs."""
    return Recoder().feed(sample).decode().replace("\0", "")


def _matches(patterns: Sequence["UserPattern"], text: str) -> bool:
    if not patterns:
        return False
    from monitor.formats.text.cues import compile_pattern

    lines = [line[:LOOKED_AT_CHARS] for line in _LINE_END.split(text)]
    return any(any(map(compile_pattern(pattern.regex).search, lines)) for pattern in patterns)


def _sniff_text(name: str, hint: Hint, text: str, *, final: bool, cut: bool) -> Verdict:
    *ended, tail = _LINE_END.split(text)
    lines = [line for line in ended if line.strip()]
    every_line = [*lines, tail] if tail.strip() else lines
    if hint is Hint.WRITTEN and (_MARKUP.search(text) or not tally(every_line).training):
        return FileKind.LOG if tally(every_line).training >= _CONVINCING_LINES else _WRITTEN
    if hint is Hint.LOG and not final:
        return FileKind.LOG
    whole_lines = every_line if final and not (cut and lines) else lines
    shape = json_lines_shape(whole_lines) or table_shape(name, whole_lines)
    if shape is Shape.MEASUREMENTS and hint is Hint.DOCUMENT and len(every_line) == 1:
        # One record is a file of results, unless a second follows it.
        shape = Shape.OTHER_DOCUMENT if "log_history" not in text else None
    shape = shape or document_shape(name, text, cut=cut)
    if shape is not None and (verdict := _by_shape(shape, hint, final=final)):
        return verdict
    if hint is Hint.LOG:
        return FileKind.LOG
    if not every_line or (shape in (Shape.CONFIG, Shape.BROKEN_CONFIG) and not final):
        return Unrecognised("empty", may_change=True) if final else None
    # A bar has no line end; any other unfinished line may yet turn out to be anything.
    counts = tally(every_line if final or "%|" in tail else lines)
    if _SOURCE_OPENING.match(text) and counts.training < _CONVINCING_LINES:
        return _WRITTEN
    if hint is Hint.DATA and not counts.training:
        return _NO_SIGN
    return _by_lines(counts, PurePath(name).parent.name.lower() in ("log", "logs"), final=final)


def _by_shape(shape: Shape, hint: Hint, *, final: bool) -> Verdict:
    if shape in _KINDS:
        return _KINDS[shape]
    if shape is Shape.OTHER_RECORDS and hint is not Hint.LOG:
        return Unrecognised("JSON Lines with no training metrics", may_change=True)
    if shape is Shape.OTHER_DOCUMENT and hint is not Hint.LOG:
        return Unrecognised("data or settings, but not of training", may_change=True)
    if hint is Hint.DOCUMENT:
        return FileKind.DOCUMENT
    # Under any other name, settings may be the first thing that a job prints.
    return FileKind.DOCUMENT if shape is Shape.CONFIG and final else None


def _by_lines(counts: Tally, in_log_folder: bool, *, final: bool) -> Verdict:
    if counts.written >= max(1, 0.02 * counts.lines):
        # Some trainers open their log with their own source.
        is_log = counts.training >= _CONVINCING_LINES or counts.output > 2 * counts.written
        return FileKind.LOG if is_log or in_log_folder else _WRITTEN
    if not final and counts.lines < 2 and not counts.training:
        return None
    share = 0.01 if counts.training else 0.1
    if in_log_folder or counts.training > 2 or counts.output >= share * counts.lines:
        return FileKind.LOG
    return _NO_SIGN
