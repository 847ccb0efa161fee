"""Python tracebacks, from any number of ranks at once."""

import re

from msgspec import Struct, field, structs

from monitor.formats.text.causes import cause_of, is_echo
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.model.events import Cause, Failure

_HEADING = "Traceback (most recent call last)"
_EXCEPTION = re.compile(
    r"(?:\w++\.)*+\w{0,80}?(?:Error|Exception|Interrupt|Exit|Timeout|Failure|StopIteration)"
    r"\w{0,40}+(?:\(\w{1,80}\))?(?::|$)"
)
# Straight after the frames, a class of any name will do: `queue.Empty`, `BadBatch: …`.
_ANY_CLASS = re.compile(r"(?:(?:\w++\.)++[A-Z]\w*+|(?:[A-Z][a-z]++){2,}+)(?:: |$)")
# Ranks with no prefix may write into the middle of one another's lines.
_GARBLED = re.compile(r"CUDA out of memory\. Tried to allocate \d")
_SHRUGGED_OFF = re.compile(
    r"Exception ignored (?:in|on|while)|--- Logging error ---|Exception in thread"
    r"|Error in (?:atexit|sys\.exitfunc)|Exception in callback|Task exception was never"
    r"|Process (?:Process|(?:Fork|Spawn)PoolWorker)-[\d:]+$"
)
_CHAINED = re.compile(r"During handling of the above|The above exception was the direct")
_CLEAN_UP = re.compile(
    r", in (?:_run_finalizers|__del__|_exitfunc|_bootstrap_inner|_serve|_feed)$"
    r"|resource_tracker\.py"
)
# Only a traceback that nothing caught reaches back to this, or gets torch's rank prefix.
_OUTERMOST = ", in _run_module_as_main"
_TORCH_HOOK = re.compile(r"\[rank\d{1,6}\]: Traceback")
_WARNING = re.compile(r"\bW\d{4} \d\d:|\bWARNING\b|\bDEBUG\b")
_WRAPS_ANOTHER = re.compile(r"Caught \w+ in |ProcessRaisedException|RayTaskError|ExceptionGroup")
_MAX_LINES = 600
_MOVES_OF_OTHER_RANKS = 3
_MAX_OPEN = 16
_FRAME_LINES = 4
_FRAME_CHARS = 200


class _Open(Struct, omit_defaults=True):
    harmless: bool
    uncaught: bool = False
    copies: int = 1
    """Ranks with no prefix write over one another."""
    frames: list[str] = []
    margin: str = ""
    """What stood before its heading: perhaps a prefix of no known kind, on each of its lines."""


def _shape(text: str) -> str:
    return re.sub(r"\d", "0", text)


class Tracebacks(Format):
    name = "Python traceback"
    cues = ("traceback (most", "exception", "logging error", "error in ", "process-", "poolworker-")

    open: dict[int, _Open] = field(default_factory=dict)
    """By rank; -1 for none."""
    lines_left: int = 0
    began_at_move: int = 0
    excused: bool = False
    last_was_harmless: bool = False

    def read(self, line: Line, log: Log) -> bool:
        body, rank = line.body, -1 if line.rank is None else line.rank
        if _HEADING in body and not re.search(r"['\"]|\\n", body.partition(_HEADING)[0][-80:]):
            self._begin(rank, line, log)
            return True
        if _SHRUGGED_OFF.match(body) or _CHAINED.match(body):
            self.excused = self.last_was_harmless or not _CHAINED.match(body)
            return True
        if not self.open:
            return False
        self.lines_left -= 1
        self._give_up_if_stale(log)
        taken = rank in self.open and self._continue(self.open[rank], rank, line, log)
        log.listen(self.name, bool(self.open))
        return taken

    def close(self, log: Log) -> None:
        self._give_up_if_stale(log)
        for rank, traceback in self.open.items():
            if traceback.frames and not (traceback.harmless or log.failed):
                lines = (f"{_HEADING}:", *traceback.frames)
                known = None if rank < 0 else rank
                log.fail(Failure(Cause.EXCEPTION, lines, known, echo=True, line=lines[0]))

    def _give_up_if_stale(self, log: Log) -> None:
        """Its last line was never recognised, and the job has gone on."""
        if self.lines_left <= 0 or log.moves > self.began_at_move + _MOVES_OF_OTHER_RANKS:
            self.open = {}
            log.listen(self.name, False)

    def _begin(self, rank: int, line: Line, log: Log) -> None:
        harmless = self.excused or bool(_WARNING.search(line.text))
        self.excused, self.lines_left, self.began_at_move = False, _MAX_LINES, log.moves
        if rank in self.open and not self.open[rank].frames:
            self.open[rank].copies += 1
        elif rank in self.open or len(self.open) < _MAX_OPEN:
            margin = _shape(line.body.partition(_HEADING)[0][:_FRAME_CHARS])
            uncaught = bool(_TORCH_HOOK.search(line.text))
            self.open[rank] = _Open(harmless, uncaught, margin=margin if len(margin) > 2 else "")
        log.listen(self.name, True)

    def _continue(self, traceback: _Open, rank: int, line: Line, log: Log) -> bool:
        if traceback.margin and _shape(line.body[:_FRAME_CHARS]).startswith(traceback.margin):
            inner = line.body[len(traceback.margin) :]
            line = structs.replace(line, inner=inner, body=inner.strip())
        body = line.body
        indented = line.inner[:1] in " \t│╭╰" or body.startswith('File "')
        after_frame = bool(traceback.frames) and line.at is None and not indented
        if _EXCEPTION.match(body) or (after_frame and _ANY_CLASS.match(body)):
            self._end(traceback, rank, line, log)
            return True
        if garbled := _GARBLED.search(body[:_FRAME_CHARS]):
            message = body[garbled.start() :]
            self._end(traceback, rank, structs.replace(line, body=message), log)
            return True
        if not indented:
            return False
        traceback.harmless = traceback.harmless or bool(_CLEAN_UP.search(body[-200:]))
        traceback.uncaught = traceback.uncaught or body.endswith(_OUTERMOST)
        if body.strip("^~ │╭╰─╯"):
            traceback.frames = [*traceback.frames, line.inner[:_FRAME_CHARS]][-_FRAME_LINES:]
        # A Megatron line from a rank that still trains begins with a blank too.
        return body.startswith(('File "', "│")) or "|" not in body

    def _end(self, traceback: _Open, rank: int, line: Line, log: Log) -> None:
        traceback.copies -= 1
        if not traceback.copies:
            del self.open[rank]
        self.last_was_harmless = traceback.harmless
        body = line.body
        if traceback.harmless or re.match(r"SystemExit(?:: 0)?$", body):
            return
        cause, echo = cause_of(body), is_echo(body) or bool(_WRAPS_ANOTHER.search(body))
        final = "ChildFailedError" in body or "SignalException" in body
        lines = (*traceback.frames, line.inner[:1000])
        failure = Failure(cause, lines, line.rank, final, echo, at=line.at, line=line.text)
        log.fail(structs.replace(failure, uncaught=traceback.uncaught))
