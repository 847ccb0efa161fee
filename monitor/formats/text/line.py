"""One record, with its colours removed and its prefixes told apart from its message."""

import re

from msgspec import Struct

from monitor.formats.text.clock import Clock

CURSOR_UP = "\x1b[A"
EVIDENCE_CHARS = 1000
OWN_PREFIX = "trainmon: "
"""Our own messages, which quote losses and errors, may share a file with a job's."""

# Some log stores keep the escape as visible text.
_CONTROL = re.compile(
    r"(?:\x1b|␛|#033|\^\[)\[(?!A)[0-9;?]{0,40}[A-Za-z]|\x1b\][^\x07\x1b]{0,500}(?:\x07|\x1b\\)"
    r"|\x1b[()]B|[\x00\x07\x08\ufeff]+"
)
_STRAY_BYTES = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}

_LAUNCHER = re.compile(
    r"\[(?:rank|default|trainer|worker)_?(?P<torch>\d{1,6})\]: ?"
    r"|(?:P\d{1,3} )? {0,5}(?P<srun>\d{1,5}):(?: |$)"
    r"|\[\d{1,9},(?:mpirank:)?(?P<mpi>\d{1,6})(?:,[\w-]{1,60})?\] ?<std(?:out|err)>: ?"
    r"|\([\w.-]{1,60},?(?: rank=\d{1,6},)? pid=(?P<ray>\d{1,9})[^)]{0,80}\) "
    r"|\[pod/[^\] ]{1,300}\] "
    r"|(?![\w.-]{0,60}?(?:loss|epoch|step|iter|batch|top|acc|fp16|f1|\.py))"
    r"(?:(?=[a-z.-]{1,40}\d)[a-z][a-z0-9.-]{2,60}|localhost|\d{1,3}(?:\.\d{1,3}){3})"
    r"(?:: | {1,20}\| )"
)
_LEVEL = re.compile(r"\b(?:INFO|WARNING|WARN|ERROR|DEBUG|CRITICAL|FATAL)\b")
_MESSAGE_WORD = re.compile(r"(?i)loss\W|\b(?:step|epoch|iter\w*)\W{1,3}\d|[{'\"]")
_SENTENCE = re.compile(rf"{_MESSAGE_WORD.pattern}|(?-i:[a-z]{{2}} [a-z]{{2}})")
_LOGGER_TAG = re.compile(
    r"[\]\s:|>,-]++"
    r"|[\[(] ?(?i:rank|gpu|proc(?:ess)?)[ :=_]?(?P<rank>\d{1,6})(?:/\d{1,6})? ?[\])]"
    r"|\[(?!(?i:train|val|eval|test|epoch|step|iter|batch)(?:ing|id|idation|uation|ation)?[^a-zA-Z_.])"
    r"[A-Za-z_][^\[\]=]{0,100}\]"
    r"|\([\w.]{1,60}[ :]\d{1,6}\)|\(\d{1,4}/\d{1,4}\)(?= Epoch)"
    r"|(?:\d{1,20} )?[\w./<>-]{1,200}+(?::[\w<>]{1,60})?:\d{1,6}(?:\]| +(?:-|>>) )"
    r"|[\w.]{1,60}\.py:\d{1,6}|(?<=[A-Z]:)[\w.]{1,60}\]|[\w.]{1,60}\]:"
    r"|(?!(?i:train|val|eval|test)(?:ing|id|idation|uation)? )[A-Za-z_][\w.]{0,80}+ [-|] "
    r"|(?:root|__main__|tensorflow|absl|[a-z_]{1,40}(?:\.\w{1,40}){1,8}):(?=\S)"
)
_OPENING_TAG = re.compile(r"\[(?:transformers|titan|(?i:rank|gpu)[ :]?\d{1,6})\]")
_REPEATED = re.compile(r" \[repeated \d+x across cluster\].*")
_MAX_PREFIXES = 8


class Line(Struct, gc=False):
    text: str
    """All of it, fit to be kept as evidence."""
    inner: str
    """What the process wrote: with no launcher's prefix, and with its indentation."""
    body: str
    """The message alone: with no logger's prefix either, and no blanks around it."""
    at: float | None = None
    rank: int | None = None
    nested: bool = False
    """The cursor went up after it, as it does after a bar drawn below another."""
    unended: bool = False
    """The file stops here, with no line end."""


def decode(record: bytes) -> str:
    """The text without control codes, but for `CURSOR_UP`. What is not UTF-8 is Latin-1."""
    try:
        text = record.decode()
    except UnicodeDecodeError:
        text = record.decode(errors="surrogateescape").translate(_STRAY_BYTES)
    if text.isprintable() and "␛" not in text and "#033" not in text and "^[" not in text:
        return text
    return _CONTROL.sub("", text).replace("\xa0", " ")


def make_line(text: str, clock: Clock, *, unended: bool = False) -> Line:
    nested = text.endswith(CURSOR_UP)
    text = text.replace(CURSOR_UP, "").rstrip()
    if text.startswith("| ") and text.endswith(" |"):
        text = text[2:].removesuffix(" | |").removesuffix(" |").rstrip().removeprefix("| ")
    inner, rank = _without_launchers(text)
    if "x across cluster]" in inner:
        inner = _REPEATED.sub("", inner)
    at, body = None, inner
    if stamp := clock.find(inner):
        at, start, end = stamp
        if start == 0:
            # mpirun, Docker and Kubernetes put their own time before everything else.
            inner, later_rank = _without_launchers(inner[end:].removeprefix(" "))
            rank = rank if later_rank is None else later_rank
            again = clock.find(inner)
            body = inner[again[2] :] if again and again[1] < 40 else inner
        elif start < 80 and not _SENTENCE.search(inner, 0, start):
            body = inner[end:]
    body, tagged_rank = _without_logger(body, stamped=body is not inner or at is not None)
    rank = tagged_rank if rank is None else rank
    return Line(text.strip()[:EVIDENCE_CHARS], inner, body, at, rank, nested, unended)


def _without_launchers(text: str) -> tuple[str, int | None]:
    position, rank = 0, None
    for _ in range(_MAX_PREFIXES):
        found = _LAUNCHER.match(text, position)
        if not found:
            break
        position = found.end()
        if found.lastgroup:
            rank = int(found[found.lastgroup])
    return text[position:], rank


def _without_logger(text: str, *, stamped: bool) -> tuple[str, int | None]:
    position, rank = 0, None
    level = _LEVEL.search(text, 0, 140)
    if level and not _MESSAGE_WORD.search(text, 0, level.start()):
        position = level.end()
    elif not stamped and not _OPENING_TAG.match(text):
        return text.strip(), None
    for _ in range(2 * _MAX_PREFIXES):
        found = _LOGGER_TAG.match(text, position)
        if not found:
            break
        position = found.end()
        if found["rank"]:
            rank = int(found["rank"])
    return text[position:].strip(), rank
