"""One line, with its colours removed and its prefixes told apart from its message."""

import re
from collections.abc import Iterator

from msgspec import Struct

from monitor.formats.text.clock import find_stamp
from monitor.model.events import Origin

CURSOR_UP = "\x1b[A"
EVIDENCE_CHARS = 1000
NO_ORIGIN = Origin()
OWN_PREFIX = "trainmon: "
"""Our own messages, which quote losses and errors, may share a file with a job's."""

# Some log stores keep the escape as visible text.
CONTROL = re.compile(
    r"(?:\x1b|␛|#033|\^\[)\[(?!A)[0-9;?]{0,40}[A-Za-z]|\x1b\][^\x07\x1b]{0,500}(?:\x07|\x1b\\)"
    r"|\x1b[()]B|[\x00-\x08]+"
)

_LAUNCHER = re.compile(
    r"\[(?:rank|default|trainer|worker)_?(?P<rank>\d{1,6})\]: ?"
    # In `100: loss 0.5` and in darknet's `100: 0.5, 0.6 avg` the number may be the step.
    r"|(?:P\d{1,3} )? {0,5}(?P<task>\d{1,5}):(?: |$)(?!-?(?:\d++\.\d++|nan), \S++ avg)"
    r"(?!(?i:(?:\w{1,9}[ _])?loss[ :=]{1,3}(?:-?[\d.]|nan|inf)(?!.{0,200}(?:step|iter|epoch))))"
    r"|\[\d{1,9},(?:mpirank:)?(?P<mpi>\d{1,6})(?:,(?P<node>[\w-]{1,60}))?\] ?<std(?:out|err)>: ?"
    r"|\((?:[\w.:-]{1,60},? ){0,3}?(?:rank=(?P<sky>\d{1,6}), )?pid=(?P<pid>\d{1,9})"
    r"(?:, ip=(?P<ip>[\w.:]{1,45}))?[^)]{0,80}\) "
    r"|\[pod/(?P<pod>[^\]/ ]{1,253})[^\] ]{0,80}\] "
    r"|(?![\w.-]{0,60}?(?:loss|epoch|step|iter|batch|top|acc|fp16|f1|\.py|\.error))"
    r"(?P<host>(?=[a-z.-]{1,40}\d)[a-z][a-z0-9.-]{2,60}|localhost|\d{1,3}(?:\.\d{1,3}){3})"
    r"(?:: | {1,20}\| )"
)
_RANK_GROUPS = ("rank", "task", "mpi", "sky")
_HOST_GROUPS = ("host", "node", "ip", "pod")
_LEVEL = re.compile(r"\b(?:INFO|WARNING|WARN|ERROR|DEBUG|CRITICAL|FATAL)\b")
_MESSAGE_WORD = re.compile(r"(?i)loss\W|\b(?:step|epoch|iter\w*)\W{1,3}\d|[{'\"]")
_SENTENCE = re.compile(rf"{_MESSAGE_WORD.pattern}|(?-i:[a-z]{{2}} [a-z]{{2}})")
_SPLIT = r"(?i:train|val|eval|test|dev)(?i:ing|id|idation|uation)?"
_LOGGER_TAG = re.compile(
    r"(?:\|\w{1,9}=\d{1,6})++(?:\|[\w.-]{1,60})?\]|(?:[\]\s:|>,]|-(?![\d.]))++"
    r"|[\[(] ?(?i:rank|gpu|proc(?:ess)?)[ :=_]?(?P<rank>\d{1,6})(?:/\d{1,6})? ?[\])]"
    rf"|\[(?!(?:{_SPLIT}|(?i:ep|epoch|step|it|iter|iteration|batch))[^a-zA-Z_.])"
    r"(?![^\]]{0,60}(?i:loss|\b(?:it|iter|step|epoch)[ :]+\d))[A-Za-z_][^\[\]=]{0,100}\]"
    r"|\((?!(?i:epoch|step|iter))[\w.]{1,60}[ :]\d{1,6}\)|\(\d{1,4}/\d{1,4}\)(?= Epoch)"
    r"|(?!(?i:epoch|step|iter))(?:\d{1,20} )?[\w./<>-]{1,200}+(?::[\w<>]{1,60})?:\d{1,6}"
    r"(?:\]| +(?:-|>>) )"
    r"|[\w.]{1,60}\.py:\d{1,6}|(?<=[A-Z]:)[\w.]{1,60}\]|[\w.]{1,60}\]:"
    rf"|(?!{_SPLIT} |(?i:epoch|step|iter)\w*\d)[A-Za-z_][\w.]{{0,80}}+ ++[-|] "
    r"|(?:root|__main__|tensorflow|absl|[a-z_]{1,40}(?:\.\w{1,40}){1,8}):(?=\S)"
)
_RANK_TAG = re.compile(r"(?i)\b(?:rank|gpu|proc(?:ess)?)[ :=_]?(\d{1,6})\b")
_OPENING_TAG = re.compile(r"\[(?:transformers|titan|(?i:rank|gpu)[ :]?\d{1,6})\]")
_REPEATED = re.compile(r" \[repeated \d+x across cluster\].*")
_MAX_PREFIXES = 8

# A bar has no line end of its own, so whatever is printed next is glued to it. The Trainer
# writes a dict and its line end apart.
_BAR_END = re.compile(
    r"\[\d{1,6}(?::\d\d){1,2}(?:<[\d:?]{1,16}+|(?=, ))(?:[^\[\]]++|\[[^\[\]]*+\])*+\] *+"
    r"(?:\x1b\[A)*+|'epoch': '?[\d.e-]{1,24}+'?\}(?![,})\]])"
    rf"|(?<=\S)(?={OWN_PREFIX})"
)
# These begin a line of their own, also where the line before them was left open.
_GLUED = re.compile(
    r"(?<=[\d| ])(?=(?:\[rank\d{1,6}\]: )?Traceback \(most|slurmstepd|srun: error"
    r"|(?:[A-Z]:)?[/\\][^\s:]{1,400}+:\d{1,6}: \w{0,40}Warning)"
    r"|(?<=\d)(?=20\d\d-\d\d-\d\d \d\d:\d\d:|\[20\d\d-\d\d-\d\d |\[rank\d{1,6}\]:)"
    r"|(?<=\})(?=\{['\"])"
)
_HAS_READING = re.compile(r"(?i)(?:loss|step|iter|epoch)[^\d]{0,12}(?:\d|nan)")
# Ranks write a line and its end apart, so another's copy may follow on its last digit or rule.
_TWICE = re.compile(
    r" ?(\[?[A-Za-z]{4,12}+[ :=\[]).{0,400}?(?:[.-]\d{1,20}+(?=\1)|\|(?= \1 *+\d++/ *+\d++ \|))"
)
# srun passes a bar on in blocks, so the Trainer's dict may land on half of a drawing.
_TORN_BAR_BEFORE_DICT = re.compile(
    r"^ *+\d{1,3}+(?:%[^{\]]*+)?(?=\{'(?=[^{}]*'epoch': )[^{}]*+\}\s*+$)"
)
_MAX_GLUED = 64


class Line(Struct, gc=False):
    text: str
    """All of it."""
    inner: str
    """What the process wrote: with no launcher's prefix, and with its indentation."""
    body: str
    """The message alone: with no logger's prefix either, and no blanks around it."""
    stamp: str = ""
    origin: Origin = NO_ORIGIN
    nested: bool = False
    """The cursor went up after it, as it does after a bar drawn below another."""
    at: float | None = None
    offset: int = 0
    unended: bool = False
    """The file stops here, with no line end."""

    @property
    def evidence(self) -> str:
        return self.text.strip()[:EVIDENCE_CHARS]

    @property
    def indented(self) -> bool:
        """The blanks between a timestamp and the rest of a logger's prefix are no indentation."""
        return self.inner[:1].isspace() and not (self.stamp and self.inner.strip() != self.body)


NO_LINE = Line("", "", "")


def clean(record: bytes) -> str:
    """The text without control codes, but for `CURSOR_UP`."""
    text = record.decode(errors="replace")
    if text.isprintable() and "␛" not in text and "#033" not in text and "^[" not in text:
        return text
    return CONTROL.sub("", text).replace("\xa0", " ")


def unglued(text: str) -> Iterator[str]:
    """The lines that were printed into one record, because some had no line end."""
    start, text = 0, _TORN_BAR_BEFORE_DICT.sub("", text)
    for found in _BAR_END.finditer(text):
        yield text[start : found.end()]
        start = found.end()
    text = text[start:]
    for _ in range(_MAX_GLUED):
        reading = _HAS_READING.search(text, 0, 400)
        cut = reading and (_TWICE.match(text) or _GLUED.search(text, reading.end()))
        if not cut:
            break
        yield text[: cut.end()]
        text = text[cut.end() :]
    if text:
        yield text


def split_line(text: str) -> Line:
    nested = text.endswith(CURSOR_UP)
    inner = text = text.replace(CURSOR_UP, "").rstrip()
    if text.startswith("| ") and text.endswith(" |"):
        # A log that was pasted into a Markdown table has bars around each line.
        inner = text[2:].removesuffix(" | |").removesuffix(" |").rstrip().removeprefix("| ")
    inner, origin = _without_launchers(inner, NO_ORIGIN)
    if "x across cluster]" in inner:
        inner = _REPEATED.sub("", inner)
    stamp, body = "", inner
    if span := find_stamp(inner):
        start, end = span
        stamp = inner[start:end]
        if start == 0:
            # mpirun, Docker and Kubernetes put their own time before everything else.
            inner, origin = _without_launchers(inner[end:].removeprefix(" "), origin)
            again = find_stamp(inner)
            body = inner[again[1] :] if again and again[0] < 40 else inner
        elif start < 80 and not _SENTENCE.search(inner, 0, start):
            body = inner[end:]
            if origin.rank is None and (tagged := _RANK_TAG.search(inner, 0, start)):
                origin = Origin(origin.host, int(tagged[1]), origin.pid)
    body, rank = _without_logger(body, stamped=len(body) < len(inner) or span == (0, len(stamp)))
    if rank is not None and origin.rank is None:
        origin = Origin(origin.host, rank, origin.pid)
    return Line(text, inner, body, stamp, origin, nested)


def _without_launchers(text: str, origin: Origin) -> tuple[str, Origin]:
    """Of stacked prefixes the innermost names the rank, since torch adds the global one last."""
    position = 0
    for _ in range(_MAX_PREFIXES):
        found = _LAUNCHER.match(text, position)
        if not found:
            break
        position = found.end()
        rank = next(filter(None, found.group(*_RANK_GROUPS)), None)
        origin = Origin(
            next(filter(None, found.group(*_HOST_GROUPS)), origin.host),
            int(rank) if rank else origin.rank,
            int(found["pid"]) if found["pid"] else origin.pid,
        )
    return text[position:], origin


def _without_logger(text: str, *, stamped: bool) -> tuple[str, int | None]:
    position, rank = 0, None
    level = _LEVEL.search(text, 0, 140)
    if level and not _MESSAGE_WORD.search(text, 0, level.start()):
        position = level.end()
        tagged = _RANK_TAG.search(text, 0, position)
        rank = int(tagged[1]) if tagged else None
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
