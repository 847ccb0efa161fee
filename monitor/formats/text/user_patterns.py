"""Lines that a user has described in the settings file."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from monitor.formats.names import second_names, subject_of, with_common_names
from monitor.formats.numbers import parse_count, parse_number
from monitor.formats.text.cues import Finder, compile_pattern, literal
from monitor.formats.text.learning.learner import Context
from monitor.formats.text.line import Line
from monitor.formats.text.log import Authority, Log, Position
from monitor.formats.text.rows import row_of
from monitor.formats.text.slots import Role
from monitor.model.events import Cause, Failure, Phase, Saved
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS, LOSS_SCALE

if TYPE_CHECKING:
    from monitor.formats.patterns import UserPattern

USER = "pattern"
_TEMPLATE = -2
_COUNTS = ("step", "total_steps", "total_epochs")
_ANCHOR_OR_ATOM = re.compile(r"(?P<anchor>[$^]|\\[AzbB])|\\.|\[\^?\]?(?:\\.|\[:\w+:\]|[^\]])*\]")
_COLOUR = r"\x1b\[[\d;]*m"


def _candidates(pattern: "UserPattern") -> str:
    """A regex for the lines that may match once their prefixes and colours are taken off."""
    if pattern.cue:
        return f"(?i:{literal(pattern.cue)})"
    unanchored = _ANCHOR_OR_ATOM.sub(
        lambda found: "(?:)" if found["anchor"] else found[0], pattern.regex
    )
    return f"(?:{unanchored})|{_COLOUR}"


class UserPatterns:
    def __init__(self, patterns: Sequence["UserPattern"]) -> None:
        self._patterns = [(pattern, compile_pattern(pattern.regex)) for pattern in patterns]
        self.finders = [Finder(_candidates(pattern)) for pattern in patterns]

    def read(self, line: Line, context: Context) -> bool:
        for pattern, regex in self._patterns:
            if pattern.cue.lower() not in line.text.lower():
                continue
            if found := regex.search(line.body) or regex.search(line.text.strip()):
                context.log.recognise(pattern.name)
                _act(pattern.means, found.groupdict(), line, context)
                return True
        return False


def _act(meaning: str, groups: dict[str, str | None], line: Line, context: Context) -> None:
    log, step = context.log, parse_count(groups.get("step"))
    match meaning:
        case "reading":
            _send_reading(groups, step, line, log)
        case "overflow":
            scale = parse_number(groups.get(LOSS_SCALE))
            context.overflows.report(line, log, None, scale, once=True)
        case "save" if path := groups.get("path"):
            log.send(Saved(path, step), line)
        case "save":
            log.activity(line, Phase.SAVING)
        case "launch":
            log.launch(line, step)
        case "finish":
            log.finish(line, step)
        case "failure":
            log.fail(Failure(Cause.EXCEPTION, origin=line.origin), line)


def _subject(line: Line, loss: float, log: Log) -> str:
    """What the line calls the loss, so that `val_J` is known as the evaluation of `J`."""
    row, _ = row_of(line, log.header)
    for index, slot in enumerate(row.template.slots if row else ()):
        if row and slot.role is Role.METRIC and row.numbers(index) == [loss]:
            return subject_of(slot.name)
    return log.loss_subject


def _send_reading(groups: dict[str, str | None], step: int | None, line: Line, log: Log) -> None:
    numbers = {key: parse_number(text) for key, text in groups.items() if key not in _COUNTS}
    printed = {key: value for key, value in numbers.items() if value is not None}
    metrics = with_common_names(printed) | {
        name: printed[key] for name, key in second_names(tuple(printed)).items()
    }
    size, epochs = (parse_count(groups.get(key)) for key in _COUNTS[1:])
    at = Position(step, size, parse_count(groups.get(EPOCH)), epochs)
    leads = LOSS in metrics or EVAL_LOSS not in metrics
    if LOSS in metrics and not log.has_users_loss:
        log.has_users_loss, log.loss_subject = True, _subject(line, metrics[LOSS], log)
    is_a_copy = line.origin.rank and step is not None and (log.leader, log.at) == (USER, at)
    if is_a_copy and math.isfinite(metrics.get(LOSS, math.nan)):
        return
    if leads and step is not None:
        log.claims_lead(USER, Authority.USER)
        log.move_to(at)
    batch = at.batch({name: [value] for name, value in metrics.items()}, [line.evidence])
    batch.template, batch.leads = _TEMPLATE, leads
    batch.offsets, batch.times = [line.offset], None if line.at is None else [line.at]
    log.send_rows(batch)
