"""Megatron-LM, Megatron-DeepSpeed, GPT-NeoX and their many forks."""

import json
import re
from functools import lru_cache

from msgspec import Struct

from monitor.formats.names import common_name, common_names, loss_kind
from monitor.formats.numbers import parse_number
from monitor.formats.text.clock import iso_minute
from monitor.formats.text.counter import Authority
from monitor.formats.text.format import Format
from monitor.formats.text.line import EVIDENCE_CHARS, Line
from monitor.formats.text.log import Log
from monitor.formats.text.mappings import parse_numbers
from monitor.model.events import Overflow, Phase, Reading
from monitor.model.values import EVAL_LOSS, LOSS, LOSS_SCALE

SKIPPED = "number of skipped iterations"

_ITERATION = re.compile(r"(?<!at )\biteration:? ++(\d{1,15}) *+/ *+(\d{1,15}) *+\|")
_TYPICAL_FIELD = re.compile(r"per iteration|consumed (?:samples|tokens)|lm[ _]loss:")
_NUMBER = r"[-+]?(?:[\d.]++(?:[eE][-+]?\d++)?|(?i:nan|inf))"
# Until 2020 there was no colon after most names.
_FIELD = re.compile(rf" *+([A-Za-z][^:]{{0,80}}?)(?:: *+| (?={_NUMBER} *+$))({_NUMBER})")
_STAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d{1,9})?(?=[\] ])")
_TIME_UNITS = {"elapsed time per iteration (ms)": 1e-3, "elapsed time per iteration (s)": 1.0}
_EVALUATION = re.compile(r"(?:valid|test)\S{0,80} (?:loss|results) at (?:iteration +(\d+)|the)")
_SAVE = re.compile(
    r"(saving|successfully saved|successfully deleted) checkpoint (?:at|from) iteration"
    r" +(\d{1,15}) (?:to|at) (\S+)"
)
_LOADED = re.compile(r"successfully loaded checkpoint from (\S+).{0,80}? at iteration +(\d{1,15})")
_ENDS = re.compile(r"\[after training is done\]|\[exiting program (?:at|after) ")
_RUN_BEFORE_SKIMMING = 3


class _Layout(Struct):
    """A run prints the same fields on each line, so one regex can take them all at once."""

    regex: re.Pattern[bytes]
    template: bytes
    """A JSON object of the metrics, with a place for each number."""
    time_key: str
    counter: int
    """The group that holds the step; 1 to 3 hold the line, its minute and its second."""
    numbers: tuple[int, ...]


@lru_cache(maxsize=64)
def _layout(head: str, keys: tuple[str, ...], before: int) -> _Layout:
    """`head` is a line's prefix, with a tab for its time. `before` fields precede the step."""
    fields = [re.escape(key).encode() + rb": ++([-+.\w]++) \|" for key in keys]
    step = rb"iteration ++(\d{1,15}+)/ *+(\d{1,15}+) \|"
    stamp = rb"(\d{4}-\d\d-\d\d \d\d:\d\d):(\d\d(?:\.\d{1,9}+)?+)"
    prefix = stamp.join(re.escape(part).encode() for part in head.split("\t"))
    body = b" ".join([*fields[:before], step, *fields[before:]])
    stamped = "\t" in head
    regex = re.compile(b" *+(" + prefix + (b"" if stamped else b"()()") + body + b")\r?\n")
    time_key = next((key for key in keys if key in _TIME_UNITS), "")
    counter = 4 + before
    numbers = (*range(4, counter), *range(counter + 2, regex.groups + 1))
    members = (json.dumps(name).replace("%", "%%") + ':"%b"' for name in common_names(keys))
    return _Layout(regex, f"{{{','.join(members)}}}".encode(), time_key, counter, numbers)


class Megatron(Format):
    name = "Megatron"
    cues = ("iteration", "training", "loss at", "results at", "using world size", "exiting program")

    head: str = ""
    keys: tuple[str, ...] = ()
    before: int = 0
    run: int = 0
    """How many lines in a row have had that layout."""
    candidate: tuple[str, tuple[str, ...], int] | None = None
    rank: int | None = None
    whole_loss: bool = False

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        if (found := _ITERATION.search(body)) and _TYPICAL_FIELD.search(body):
            self._read_iteration(found, line, log)
        elif (found := _EVALUATION.search(body)) and "|" in body:
            _read_evaluation(found[1], line, log)
        elif found := _SAVE.search(body):
            _read_save(found, line, log)
        elif found := _LOADED.search(body):
            log.launch(line, int(found[2]), found[1])
        elif "[before the start of training step]" in line.text:
            log.launch(line)
        elif body.startswith("using world size: "):
            log.may_launch(line)
        elif _ENDS.search(line.text):
            log.finish(line)
        else:
            return False
        return True

    def skim(self, data: bytes, start: int, end: int, log: Log) -> int:
        if log.leader != self.name or log.held or log.rank != self.rank or self.candidate:
            return start
        layout = _layout(self.head, self.keys, self.before)
        match, template, time_key = layout.regex.match, layout.template, layout.time_key
        unit, append, last = _TIME_UNITS.get(time_key, 0), log.events.append, log.step or 0
        numbers, counter, taken = layout.numbers, layout.counter, 0
        while found := match(data, start, end):
            text, minute, seconds, step, total = found.group(1, 2, 3, counter, counter + 1)
            step, total, began = int(step), int(total), iso_minute(minute) if minute else None
            if (metrics := parse_numbers(template % found.group(*numbers))) is None:
                break
            if not last < step <= total or metrics.get(SKIPPED) or (minute and began is None):
                break
            took = metrics.pop(time_key) * unit if time_key else None
            at = None if began is None else began + float(seconds)
            append(Reading(metrics, step, total, took, at=at, line=text.decode("utf-8", "replace")))
            last, start, taken = step, found.end(), taken + 1
        if taken:
            log.moved_to(last)
            log.moves += taken - 1
            log.rank_step = last
        return start

    def _read_iteration(self, found: re.Match[str], line: Line, log: Log) -> None:
        if not log.leads(self.name, Authority.FRAMEWORK):
            return
        step, total = int(found[1]), int(found[2])
        # Ranks write a line and its end apart, so another may slip in between.
        glued = _ITERATION.search(line.body, found.end())
        end = glued.start() if glued else len(line.body)
        log.rest = line.body[end:]
        early, late = _fields(line.body[: found.start()]), _fields(line.body[found.end() : end])
        values = early | late
        keys = tuple(values)
        metrics = dict(zip(self._names(keys), values.values(), strict=True))
        times = [metrics.pop(key) * unit for key, unit in _TIME_UNITS.items() if key in metrics]
        skipped, moves = metrics.get(SKIPPED, 0), log.moves
        log.take_step(line, step, total, metrics, step_seconds=times[0] if times else None)
        if 0 < skipped <= step and log.moves > moves and not log.skips.seen:
            scale = metrics.get(LOSS_SCALE)
            log.events.append(Overflow(None, scale, step, int(skipped), at=line.at, line=line.text))
        if LOSS in metrics and len(keys) > 1 and len(line.text) < EVIDENCE_CHARS - 100:
            self._learn_layout(line, keys, len(early), log)

    def _names(self, keys: tuple[str, ...]) -> tuple[str, ...]:
        """A NaN loss is left out of the line, and an auxiliary one must not stand in for it."""
        names = common_names(keys)
        whole = any(common_name(key) == LOSS for key in keys)
        self.whole_loss = self.whole_loss or whole
        if whole or not self.whole_loss:
            return names
        return tuple(key if name == LOSS else name for key, name in zip(keys, names, strict=True))

    def _learn_layout(self, line: Line, keys: tuple[str, ...], before: int, log: Log) -> None:
        opening = f"{keys[0]}:" if before else "iteration "
        head, stamps = _STAMP.subn("\t", line.text.partition(opening)[0], 1)
        if (line.at is not None) != bool(stamps) or head.count("\t") != stamps:
            return
        layout = (head, keys, before)
        if layout == (self.head, self.keys, self.before):
            self.candidate = None
            return
        self.run = self.run + 1 if layout == self.candidate else 1
        self.candidate = layout
        if self.run >= _RUN_BEFORE_SKIMMING:
            (self.head, self.keys, self.before), self.candidate = layout, None
            self.rank, log.skimmer = line.rank, self.name


def _fields(text: str) -> dict[str, float]:
    found = (_FIELD.match(part) for part in text.split("|", 500))
    numbers = ((field[1], parse_number(field[2])) for field in found if field)
    return {key: number for key, number in numbers if number is not None}


def _read_evaluation(step: str | None, line: Line, log: Log) -> None:
    values = _fields(line.body.partition("|")[2])
    metrics = {f"eval {key.removesuffix(' value')}": value for key, value in values.items()}
    loss = next((key for key in metrics if loss_kind(key)), None)
    if loss and not re.search(r"test (?:set|data|results)|^test", line.body):
        metrics[EVAL_LOSS] = metrics.pop(loss)
        log.note(line, metrics, int(step) if step else None)
    else:
        log.activity(line, Phase.EVALUATING, done=True)


def _read_save(found: re.Match[str], line: Line, log: Log) -> None:
    if found[1] == "saving":
        log.activity(line, Phase.SAVING)
        return
    step, deleted = int(found[2]), "deleted" in found[1]
    log.saved(line, f"{found[3].rstrip('/')}/iter_{step:07}", step, deleted=deleted)
    if not deleted:
        log.activity(line, Phase.SAVING, done=True)
