"""Python tracebacks, from any number of ranks at once."""

import re

from msgspec import Struct, field, structs

from monitor.formats.text.blocks.block import Block
from monitor.formats.text.causes import cause_of, is_echo
from monitor.formats.text.line import EVIDENCE_CHARS, Line
from monitor.formats.text.log import Log
from monitor.model.events import Cause, Failure, Origin

_HEADING = "Traceback (most recent call"
"""Sacred ends it in words of its own."""
_EXCEPTION = re.compile(
    r"(?:\w++\.)*+\w{0,80}?(?:Error|Exception|Interrupt|Exit|Timeout|Failure|StopIteration)"
    r"\w{0,40}+(?:\(\w{1,80}\))?(?::|$)"
)
# Straight after the frames, a class of any name will do: `queue.Empty`, `cv2.error`, `BadBatch: …`.
_ANY_CLASS = re.compile(
    r"(?:(?:[\w<>]++\.)++(?:[A-Z]\w*+|[a-z]*(?:error|timeout))|(?:[A-Z][a-z]++){2,}+)(?:: |$)"
)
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
# A traceback begins at the function that caught its error, or else at one of these.
_TOP_LEVEL = re.compile(r", in (?:<|_run_module_as_main|_bootstrap|_wrap$)")
_IN_A_WORKER = (", in _feed", ", in _bootstrap")
_TORCH_HOOK = re.compile(r"\[rank\d{1,6}\]: Traceback")
_WARNING = re.compile(r"\bW\d{4} \d\d:|\bWARNING\b|\bDEBUG\b")
_WRAPS_ANOTHER = re.compile(r"Caught \w+ in |ProcessRaisedException|RayTaskError|ExceptionGroup")
_WARNS_OF_ONE = re.compile(
    r"\bWARN(?:ING)?\b.{0,300}(?:[Ee]rror|[Ee]xception):$|^\[E [^\]]{8,40}App\]"
)
_KILLING = re.compile(r"Killing subprocess \d+$")
_MAX_LINES = 600
_MOVES_OF_OTHER_RANKS = 3
_MAX_OPEN = 64
_FRAME_LINES = 4
_FRAME_CHARS = 200


class _Traceback(Struct, omit_defaults=True):
    origin: Origin
    harmless: bool
    uncaught: bool = False
    caught: bool = False
    in_worker: bool = False
    """It is from another process or its queue, for whose results the job waits."""
    copies: int = 1
    """Ranks with no prefix write over one another."""
    frames: list[str] = []
    margin: str = ""
    """What stood before its heading: perhaps a prefix of no known kind, on each of its lines."""


def _shape(text: str) -> str:
    return re.sub(r"\d", "0", text)


def _begins(body: str) -> bool:
    return _HEADING in body and not re.search(r"['\"]|\\n", body.partition(_HEADING)[0][-80:])


def _excuses(line: Line) -> bool:
    return bool(_SHRUGGED_OFF.match(line.body) or _WARNS_OF_ONE.search(line.text[-400:]))


class Tracebacks(Block):
    open: list[_Traceback] = field(default_factory=list)
    lines_left: int = 0
    began_at_move: int = 0
    excused: bool = False
    last_was_harmless: bool = False
    killing: Line | None = None
    """A launcher is stopping its workers. It nearly always goes on to say why."""

    @property
    def is_open(self) -> bool:
        return bool(self.open)

    def opens(self, line: Line) -> bool:
        body = line.body
        return any((_HEADING in body, _excuses(line), _CHAINED.match(body), _KILLING.match(body)))

    def read(self, line: Line, log: Log) -> bool:
        if _begins(line.body):
            self._begin(line, log)
        elif _excuses(line):
            self.excused = True
        elif _CHAINED.match(line.body):
            self.excused = self.last_was_harmless
        elif _KILLING.match(line.body):
            self.killing, self.began_at_move = self.killing or line, log.moves
        else:
            self.lines_left -= 1
            self._give_up_if_stale(log)
            traceback = self._open_for(line.origin)
            return traceback is not None and self._continue(traceback, line, log)
        return True

    def close(self, log: Log) -> None:
        """Its last line never came, so the last frame is the nearest thing to a cause."""
        self._give_up_if_stale(log)
        for traceback in self.open:
            if traceback.frames and not (traceback.harmless or log.failed):
                place = (frame for frame in reversed(traceback.frames) if 'File "' in frame)
                headline = next(place, traceback.frames[-1]).strip()
                lines = (f"{_HEADING} last):", *traceback.frames)
                failure = Failure(Cause.EXCEPTION, lines, echo=True, origin=traceback.origin)
                log.fail(failure, Line(headline, "", ""))
        killing, self.killing = self.killing, None
        if killing and not log.ended and log.moves == self.began_at_move:
            log.fail(Failure(Cause.EXCEPTION, echo=True), killing)

    def _open_for(self, origin: Origin) -> _Traceback | None:
        return next((traceback for traceback in self.open if traceback.origin == origin), None)

    def _give_up_if_stale(self, log: Log) -> None:
        """Its last line was never recognised, and the job has gone on."""
        if self.lines_left <= 0 or log.moves > self.began_at_move + _MOVES_OF_OTHER_RANKS:
            self.open = []

    def _begin(self, line: Line, log: Log) -> None:
        harmless = self.excused or bool(_WARNING.search(line.text))
        self.excused, self.lines_left, self.began_at_move = False, _MAX_LINES, log.moves
        self.killing = None
        earlier = self._open_for(line.origin)
        if earlier is not None and not earlier.frames:
            earlier.copies += 1
        elif earlier is not None or len(self.open) < _MAX_OPEN:
            margin = _shape(line.body.partition(_HEADING)[0][:_FRAME_CHARS])
            margin = margin if len(margin) > 2 else ""
            uncaught = bool(_TORCH_HOOK.search(line.text))
            self.open = [traceback for traceback in self.open if traceback is not earlier]
            self.open.append(_Traceback(line.origin, harmless, uncaught, margin=margin))

    def _continue(self, traceback: _Traceback, line: Line, log: Log) -> bool:
        if traceback.margin and _shape(line.body[:_FRAME_CHARS]).startswith(traceback.margin):
            inner = line.body[len(traceback.margin) :]
            line = structs.replace(line, inner=inner, body=inner.strip())
        body = line.body
        indented = line.inner[:1] in " \t│╭╰" or body.startswith('File "')
        after_frame = bool(traceback.frames) and line.at is None and not indented
        is_raised = f"raise {body.partition(':')[0][:80]}(" in "".join(traceback.frames)
        if _EXCEPTION.match(body) or (after_frame and (is_raised or _ANY_CLASS.match(body))):
            self._end(traceback, line, log)
            return True
        if garbled := _GARBLED.search(body[:_FRAME_CHARS]):
            self._end(traceback, structs.replace(line, body=body[garbled.start() :]), log)
            return True
        if not indented:
            return False
        # Further down, such a frame is part of a worker's error that the job has raised again.
        if len(traceback.frames) < _FRAME_LINES:
            traceback.harmless |= bool(_CLEAN_UP.search(body[-200:]))
        traceback.in_worker |= body.endswith(_IN_A_WORKER)
        if not traceback.frames:
            traceback.caught = ", in " in body and not _TOP_LEVEL.search(body)
        traceback.uncaught |= body.endswith(_OUTERMOST)
        if body.strip("^~ │╭╰─╯"):
            traceback.frames = [*traceback.frames, line.inner[:_FRAME_CHARS]][-_FRAME_LINES:]
        # A Megatron line from a rank that still trains begins with a blank too.
        return body.startswith(('File "', "│")) or "|" not in body

    def _end(self, traceback: _Traceback, line: Line, log: Log) -> None:
        body, cause = line.body, cause_of(line.body)
        # Ray goes on with the worker's frames and error, under no heading of their own.
        traceback.copies -= "RayTaskError(" not in body
        if not traceback.copies:
            self.open.remove(traceback)
        if traceback.in_worker and cause in (Cause.DISK_FULL, Cause.OUT_OF_MEMORY):
            traceback.harmless = False  # The worker's batch or training is lost.
        self.last_was_harmless = traceback.harmless
        if traceback.harmless or re.match(r"SystemExit(?:: 0)?$", body):
            return
        is_final = "ChildFailedError" in body or "SignalException" in body
        failure = Failure(
            cause=cause,
            lines=(*traceback.frames, line.inner[:EVIDENCE_CHARS]),
            final=is_final,
            echo=is_echo(body) or bool(_WRAPS_ANOTHER.search(body)),
            uncaught=traceback.uncaught or cause is Cause.CANCELLED,
            origin=line.origin,
            caught=traceback.caught and not (traceback.uncaught or is_final),
        )
        log.fail(failure, line)
