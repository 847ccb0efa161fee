"""Lines that tell a job's processes apart: where each runs, what it met with, and how it ended."""

import re
import signal
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, structs

from monitor.formats.text.causes import both_ends
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.victims import ADDRESS, LINE_CHARS, clue_of, printer_of
from monitor.model.clues import Clue, Sign
from monitor.model.events import Cause, Failure
from monitor.model.hosts import node_name

CUES = (
    *("nranks ", "bootstrap", " oob ", "rank_mapping", "world_rank=", "member: ", "hostname"),
    *("host=", "host ", "host:", "local_rank: ", "exitcode", "root cause", "closing signal"),
    *("unable to shutdown", "killing sub", "srun: error", "return code", " with code", "exit code"),
    *("exited on signal", "with signal", "nvrm: xid", "from peer", "remote peer", "lagging ranks"),
    *("t join collect", "monitoredbarrier", "world_size", "world size", "received a global"),
)
_HAS_CUE = re.compile("|".join(map(re.escape, CUES)))
_MOST_IN_A_LIST = 4096

_Patterns = list[tuple[Sign, str]]

_N = r"\d{1,9}"
_HOST = r"(?P<host>[A-Za-z0-9][\w.-]{0,200})"
_RANKS = r"(?P<ranks>\d[\d, -]{0,2000})"
_NCCL = rf"(?<![\w.-]){_HOST}:(?P<pid>{_N}):{_N} \[{_N}\] "
_PLAIN_RANK = rf"(?<![\w-])(?<!local )(?<!node )(?<!lora )(?:global_)?rank[ =:]+(?P<rank>{_N})\b"
_NAMED_HOST = rf"\bhost(?:name)?(?:[=:] ?| (?=[\w.-]{{1,60}}\d)){_HOST}"
# The first that fits is taken. A group is named for a field of `Clue`, or is read by `_clues_in`.
_LINES: _Patterns = [
    # NCCL, with NCCL_DEBUG=INFO or WARN.
    (
        Sign.STARTED,
        rf"{_NCCL}NCCL INFO .{{0,80}} rank (?P<rank>{_N}) nranks (?P<world_size>{_N}) "
        r".{0,40}busId \w{0,8}?(?P<gpu>\w{1,2})\w{3}\b(?!.*(?:Destroy|Abort))",
    ),
    (Sign.STARTED, rf"{_NCCL}NCCL INFO .{{0,400}}(?:Bootstrap ?: Using|OOB) \w+:{ADDRESS}"),
    (Sign.LOST_PEER, rf"{_NCCL}.{{0,200}}NCCL WARN .{{0,80}}(?:from|remote) peer {ADDRESS}"),
    (Sign.LOST_PEER, rf"(?:completion from|closed by remote) peer {ADDRESS}"),
    # Lightning and Ray.
    (Sign.STARTED, rf"GLOBAL_RANK: (?P<rank>{_N}), MEMBER: {_N}/(?P<world_size>{_N})"),
    (Sign.STARTED, rf"ip={_HOST}, pid=(?P<pid>{_N})\) world_rank=(?P<rank>{_N})"),
    # PyTorch's own diagnoses, which give the ranks at fault.
    (Sign.ABSENT, rf"\[{_RANKS}\] (?:are the lagging|finished collective #\d+, but didn't)"),
    (Sign.ABSENT, rf"Ranks? {_RANKS} failed to pass monitoredBarrier"),
    # Launchers.
    (Sign.TOLD_TO_STOP, rf"(?:Sending |Killing sub)process (?P<pid>{_N})(?: closing|$)"),
    (Sign.FORCED_TO_STOP, rf"Unable to shutdown process (?P<pid>{_N})"),
    (
        Sign.EXITED,
        rf"\(exitcode: (?P<code>-?{_N})\) local_rank: (?P<local_rank>{_N}) "
        rf"\(pid: (?P<pid>{_N})",
    ),
    # The command in DeepSpeed's line is that of its last rank, whichever failed.
    (Sign.EXITED, rf"\] exits with return code = (?P<code>-?{_N})"),
    (Sign.EXITED, rf"Rank (?P<rank>{_N}) crashed with exit code (?P<code>-?{_N})"),
    (
        Sign.EXITED,
        rf"\[rank: (?P<local_rank>{_N})\] Child process with PID (?P<pid>{_N}) "
        rf"terminated with code (?P<code>-?{_N})",
    ),
    (Sign.EXITED, rf"process (?P<local_rank>{_N}) terminated with signal (?P<how>SIG\w+)"),
    (
        Sign.EXITED,
        rf"process rank (?P<rank>{_N}) with PID {_N} on node {_HOST} "
        rf"exited on signal (?P<signal>{_N})",
    ),
    (Sign.TASK_EXITED, rf"srun: error: {_HOST}: tasks? (?P<tasks>[\d,-]{{1,2000}}): (?P<how>.+)"),
    # Faults of a node.
    (Sign.RAISED, rf"srun: error: Node failure on {_HOST}$"),
    (
        Sign.RAISED,
        rf"(?:(?<!\S){_HOST} kernel: .{{0,20}})?"
        r"NVRM: Xid \(PCI:\w{4}:(?P<gpu>\w\w):.{1,9}\): (?:48|74|79|94|95),"
        rf"(?: pid=(?P<pid>{_N}))?",
    ),
]
# A script may put the same words in each of its training lines, so these count only at its start.
_GREETINGS: _Patterns = [
    (Sign.STARTED, rf"(?i){_PLAIN_RANK}.{{0,80}}?{_NAMED_HOST}"),
    (Sign.STARTED, rf"(?i){_NAMED_HOST}.{{0,80}}?{_PLAIN_RANK}"),
    (Sign.STARTED, rf"(?i){_PLAIN_RANK}.{{0,80}}?\bworld[_ ]size[ =:]+(?P<world_size>{_N})"),
]
_TABLE_ROW = re.compile(
    rf"^(?:host +: {_HOST}$|rank +: (?P<rank>{_N}) \(local_rank: (?P<local_rank>{_N})\)"
    rf"|exitcode +: (?P<code>-?{_N}) \(pid: (?P<pid>{_N})\)|(?P<is_first>Root Cause) \(first)"
)
_DEEPSPEED_HOST = re.compile(rf"'{_HOST}': \[{_RANKS}\]")
_SRUN_SIGNALS = {
    "Killed": 9,
    "Out Of Memory": 9,
    "Aborted": 6,
    "Segmentation fault": 11,
    "Bus error": 7,
    "Illegal instruction": 4,
    "Floating point exception": 8,
}


class Ranks(Struct, omit_defaults=True):
    rows: dict[str, dict[str, str]] = {}
    """The entries of torchrun's tables that are half read, by their lines' prefix."""

    def read(self, line: Line, log: Log) -> bool:
        """Whether it is a line that holds clues."""
        text = both_ends(line.inner.strip())
        if not _HAS_CUE.search(text.lower()):
            return False
        if found := _TABLE_ROW.match(text):
            clues = list(self._read_table(found, line))
        else:
            patterns = _LINES if log.began and not log.ended else _LINES + _GREETINGS
            clues = list(_clues_in(text, line, patterns))
        for clue in clues:
            log.release()
            log.events.append(structs.replace(clue, at=line.at))
        return bool(found or clues)

    def _read_table(self, found: re.Match[str], line: Line) -> Iterator[Clue]:
        """Several nodes may print their tables at once. An entry that mixes two is dropped."""
        prefix, fields = f"{line.origin.host} {line.origin.rank}", _groups(found)
        row = self.rows.setdefault(prefix, {})
        if row.keys() & fields.keys():
            row["is_mixed"] = "yes"
        row |= fields
        if "code" in row:
            del self.rows[prefix]
            if "is_mixed" not in row and "rank" in row:
                yield _clue(Sign.EXITED, row, task=printer_of(line.text, line.origin).task)


def _clues_in(text: str, line: Line, patterns: _Patterns) -> Iterator[Clue]:
    if "Received a global" in text and "enqueued" in text:
        # An older PyTorch's notice of another rank's time-out does not read as an error.
        yield from filter(None, [clue_of(Failure(Cause.NCCL, line=line.text, origin=line.origin))])
        return
    if "global_rank_mapping=" in text:
        for host, ranks in _DEEPSPEED_HOST.findall(line.inner):
            yield from (_clue(Sign.STARTED, {"host": host}, rank=n) for n in _numbers(ranks))
        return
    sign, found = next(
        ((s, m) for s, regex in patterns if (m := re.search(regex, text))), (None, None)
    )
    if sign is None or found is None:
        return
    fields = _groups(found)
    if sign is Sign.ABSENT:
        yield from (Clue(sign=sign, rank=rank) for rank in _numbers(fields["ranks"]))
        return
    printer = printer_of(line.text, line.origin)
    clue = _clue(sign, fields, task=printer.task)
    clue.host = clue.host or printer.host
    if sign is Sign.RAISED:
        clue.cause, clue.line = Cause.HARDWARE, line.body[:LINE_CHARS]
    elif how := fields.get("how") or fields.get("signal"):
        clue.code = _code_of(how)
        clue.cause = Cause.OUT_OF_MEMORY if how.startswith("Out Of Memory") else None
    if "tasks" in fields:
        yield from (structs.replace(clue, task=task) for task in _numbers(fields["tasks"]))
    else:
        yield clue


def _groups(found: re.Match[str]) -> dict[str, str]:
    return {name: text for name, text in found.groupdict().items() if text is not None}


def _clue(sign: Sign, fields: dict[str, str], **others: Any) -> Clue:
    numbers = fields.keys() & {"rank", "local_rank", "pid", "world_size", "code"}
    others |= {name: int(fields[name]) for name in numbers}
    return Clue(
        sign=sign,
        host=node_name(fields.get("host")),
        address=node_name(fields.get("address")),
        gpu=fields["gpu"].lower().zfill(2) if "gpu" in fields else None,
        is_first="is_first" in fields,
        **others,
    )


def _code_of(how: str) -> int:
    """`how` is a signal's number or name, or srun's words for a task's end."""
    if code := re.search(r"exit code (\d{1,9})", how):
        return int(code[1])
    if how.isdigit():
        return -int(how)
    named = _SRUN_SIGNALS.get(how.removesuffix(" (core dumped)")) or getattr(signal, how, None)
    return -int(named) if isinstance(named, int) else -int(signal.SIGTERM)


def _numbers(text: str) -> list[int]:
    """Reads a list such as `0-3,8` or `1, 2`."""
    numbers: list[int] = []
    for first, last in re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", text):
        numbers += range(int(first), int(last or first) + 1)[: _MOST_IN_A_LIST - len(numbers)]
    return numbers
