"""Tells from a file's first bytes whether to read it, and how.

While a file may still grow, a verdict that more bytes could overturn is withheld.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from monitor.formats.encoding import Recoder, decode
from monitor.formats.sniffing.binary import is_event_file, known_binary, looks_binary
from monitor.formats.sniffing.hints import Hint, hint_of, is_in_log_folder
from monitor.formats.sniffing.lines import LOOKED_AT_CHARS, Tally, tally
from monitor.formats.sniffing.shapes import Shape, document_shape, json_lines_shape, table_shape
from monitor.formats.text.line import OWN_PREFIX
from monitor.model.files import FileKind

if TYPE_CHECKING:
    from monitor.formats.patterns import UserPattern

HEAD_BYTES = 64 * 1024

_LINE_END = re.compile(r"[\r\n]")
_WANDB_DEBUG = re.compile(r"\[wandb_(?:setup|init)\.py:\w+\(\):\d+\]")
_WRITTEN_OPENING = re.compile(r"#!/|# \w[^\n]*\n[^`]*+`")
_NOTEBOOK = re.compile(r'\{\s*"(?:cells|metadata|nbformat)"')
_WRITTEN = "source code or prose"
_LINES_AFTER_SOURCE = 20


class Unrecognised(NamedTuple):
    reason: str


Verdict = FileKind | Unrecognised | None

_NEVER_READ = {Hint.WANDB: "one of W&B's own files", Hint.TOKENIZER: "a tokenizer's file"}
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
    hint = hint_of(name)
    cut = len(head) >= HEAD_BYTES
    final = whole or cut
    if is_event_file(head):
        return FileKind.EVENTS
    if hint in _NEVER_READ:
        return Unrecognised(_NEVER_READ[hint])
    if what := known_binary(head):
        return Unrecognised(what)
    data = Recoder().feed(head)
    if looks_binary(data):
        if hint is Hint.EVENTS:
            return FileKind.EVENTS if final else None
        # An event file's first twelve bytes look like any other binary.
        return Unrecognised("binary data") if final or len(head) > 12 else None
    text = decode(data).replace("\0", "")
    if _WANDB_DEBUG.search(text, 0, 300):
        return Unrecognised(_NEVER_READ[Hint.WANDB])
    if text and all(line.startswith((OWN_PREFIX, "nohup: ")) for line in text.splitlines()):
        return Unrecognised("trainmon's own messages") if final else None
    verdict = _sniff_text(name, hint, text, final=final, cut=cut)
    if not isinstance(verdict, Unrecognised):
        return verdict
    if patterns and hint is not Hint.WRITTEN and _matches(patterns, text):
        return FileKind.LOG
    return verdict if final else None


def _matches(patterns: Sequence["UserPattern"], text: str) -> bool:
    from monitor.formats.text.readers.user import compile_pattern

    lines = [line[:LOOKED_AT_CHARS] for line in _LINE_END.split(text)]
    return any(any(map(compile_pattern(pattern.regex).search, lines)) for pattern in patterns)


def _sniff_text(name: str, hint: Hint, text: str, *, final: bool, cut: bool) -> Verdict:
    *ended, tail = _LINE_END.split(text)
    lines = [line for line in ended if line.strip()]
    every_line = [*lines, tail] if tail.strip() else lines
    if hint is Hint.WRITTEN:
        return _written_or_log(text, tally(every_line)) if final else None
    whole_lines = every_line if final and not cut else lines
    shape = json_lines_shape(whole_lines) or table_shape(name, whole_lines)
    if hint is Hint.LOG and not final:
        return FileKind.LOG
    if shape is Shape.MEASUREMENTS and hint is Hint.DOCUMENT and len(every_line) == 1:
        # A file of results, unless a second line follows.
        shape = Shape.OTHER_DOCUMENT if "log_history" not in text else None
    shape = shape or document_shape(name, text, cut=cut)
    if shape is not None and (verdict := _by_shape(shape, hint, final=final, cut=cut)):
        return verdict
    if hint is Hint.LOG:
        return FileKind.LOG
    if not every_line:
        return Unrecognised("empty")
    if shape in (Shape.CONFIG, Shape.BROKEN_CONFIG) and not final:
        return None
    # A bar has no line end; any other unfinished line may yet turn out to be anything.
    counts = tally(every_line if final or "%|" in tail else lines)
    if _WRITTEN_OPENING.match(text) and counts.training < _LINES_AFTER_SOURCE:
        return Unrecognised(_WRITTEN)
    return _by_lines(counts, is_in_log_folder(name), final=final)


def _by_shape(shape: Shape, hint: Hint, *, final: bool, cut: bool) -> Verdict:
    if shape in _KINDS:
        return _KINDS[shape]
    if shape is Shape.OTHER_RECORDS:
        return Unrecognised("JSON Lines with no training metrics")
    if shape is Shape.OTHER_DOCUMENT:
        return None if hint is Hint.LOG else Unrecognised("data or settings, but not of training")
    if hint is Hint.DOCUMENT:
        return FileKind.DOCUMENT
    # Under any other name, settings may be the first thing that a job prints.
    return FileKind.DOCUMENT if shape is Shape.CONFIG and final else None


def _written_or_log(text: str, counts: Tally) -> Verdict:
    is_written = counts.written or _WRITTEN_OPENING.match(text) or _NOTEBOOK.match(text)
    if counts.training and not is_written and counts.output >= 0.6 * counts.lines:
        return FileKind.LOG
    return Unrecognised(_WRITTEN)


def _by_lines(counts: Tally, in_log_folder: bool, *, final: bool) -> Verdict:
    if counts.written >= max(1, 0.02 * counts.lines):
        # Some trainers open their log with their own source.
        is_log = counts.training >= _LINES_AFTER_SOURCE or counts.output > 2 * counts.written
        return FileKind.LOG if is_log or in_log_folder else Unrecognised(_WRITTEN)
    if not final and counts.lines < 2 and not counts.training:
        return None
    if in_log_folder or counts.output >= (0.01 if counts.training else 0.1) * counts.lines:
        return FileKind.LOG
    return Unrecognised("text with no sign of a training log")
