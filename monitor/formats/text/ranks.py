"""Lines that tell a job's processes apart: where each runs, what it met with, and how it ended."""

import re
import signal
from collections.abc import Iterator

from msgspec import Struct, structs

from monitor.formats.text.declarations import Declaration, cued_by
from monitor.formats.text.error_clues import LINE_CHARS, clue_of, printer_of
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.messages import CONDITIONS
from monitor.model.clues import Clue, Sign
from monitor.model.events import Cause, Failure
from monitor.model.hosts import node_name

_SEARCHED_CHARS = 50_000
_MOST_IN_A_LIST = 4096
_NUMBERS = ("rank", "local_rank", "pid", "world_size", "code")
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
        text = line.inner.strip()[-_SEARCHED_CHARS:]
        for declared in cued_by(text, clues=True):
            if CONDITIONS[declared.when](log) and (matches := declared.find_all(text)):
                for fields in matches:
                    for clue in self._clues_in(declared, fields, line):
                        log.release()
                        log.events.append(structs.replace(clue, at=line.at))
                return True
        return False

    def _clues_in(
        self, declared: Declaration, fields: dict[str, str], line: Line
    ) -> Iterator[Clue]:
        printer = printer_of(line.text, line.origin)
        if declared.sign is None:
            if entry := self._whole_entry(fields, line):
                yield structs.replace(_clue(Sign.EXITED, entry), task=printer.task)
        elif declared.sign is Sign.TIMED_OUT:
            if clue := clue_of(Failure(Cause.NCCL, line=line.text, origin=line.origin)):
                yield clue
        elif "ranks" in fields:
            clue = _clue(declared.sign, fields)
            yield from (structs.replace(clue, rank=rank) for rank in _numbers(fields["ranks"]))
        else:
            clue = _clue(declared.sign, fields)
            clue.host = clue.host or printer.host
            if declared.cause:
                clue.cause, clue.line = declared.cause, line.body[:LINE_CHARS]
            tasks = _numbers(fields["tasks"]) if "tasks" in fields else [printer.task]
            yield from (structs.replace(clue, task=task) for task in tasks)

    def _whole_entry(self, fields: dict[str, str], line: Line) -> dict[str, str] | None:
        """Several nodes may print their tables at once. An entry that mixes two is dropped."""
        prefix = f"{line.origin.host} {line.origin.rank}"
        entry = self.rows.setdefault(prefix, {})
        if entry.keys() & fields.keys():
            entry["is_mixed"] = "yes"
        entry |= fields
        if "code" not in entry:
            return None
        del self.rows[prefix]
        return entry if "rank" in entry and "is_mixed" not in entry else None


def _clue(sign: Sign, fields: dict[str, str]) -> Clue:
    """A declaration's groups are named for the fields of `Clue`."""
    clue = Clue(
        sign=sign,
        host=node_name(fields.get("host")),
        address=node_name(fields.get("address")),
        gpu=fields["gpu"].lower().zfill(2) if "gpu" in fields else None,
        is_first="is_first" in fields,
    )
    if sign is Sign.EXITED:
        clue.code = 1  # Unless the line says otherwise.
    if how := fields.get("how"):
        clue.code = _code_of(how)
        clue.cause = Cause.OUT_OF_MEMORY if how.startswith("Out Of Memory") else None
    return structs.replace(clue, **{name: int(fields[name]) for name in _NUMBERS if name in fields})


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
