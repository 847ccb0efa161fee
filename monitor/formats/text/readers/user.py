"""Lines that a user has described in the settings file."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from monitor.formats.names import with_common_names
from monitor.formats.numbers import parse_count, parse_number
from monitor.formats.text.counter import Authority, Position
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.model.events import Cause, Failure, Phase
from monitor.model.values import EPOCH, EVAL_LOSS, LOSS, LOSS_SCALE

if TYPE_CHECKING:
    from monitor.formats.patterns import UserPattern

_COUNTS = ("step", "total_steps", "total_epochs")


@lru_cache(maxsize=64)
def compile_pattern(regex: str) -> Any:
    """RE2 takes linear time whatever the regex and the line. Raises ValueError."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(regex, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"{reason} (RE2 has no look-around or back-references)") from None


class UserPatterns:
    def __init__(self, patterns: Sequence["UserPattern"]) -> None:
        self._patterns = [(pattern, compile_pattern(pattern.regex)) for pattern in patterns]

    def read(self, line: Line, log: Log) -> bool:
        for pattern, regex in self._patterns:
            if found := regex.search(line.body) or regex.search(line.text):
                log.recognise(pattern.name)
                _act(pattern.means, found.groupdict(), line, log)
                return True
        return False


def _act(meaning: str, groups: dict[str, str | None], line: Line, log: Log) -> None:
    step = parse_count(groups.get("step"))
    match meaning:
        case "reading":
            _read_values(groups, step, line, log)
        case "overflow":
            after = parse_number(groups.get(LOSS_SCALE))
            log.overflow(line, None, after, single=True)
        case "save" if path := groups.get("path"):
            log.saved(line, path, step)
        case "save":
            log.activity(line, Phase.SAVING)
        case "launch":
            log.launch(line, step)
        case "finish":
            log.finish(line, step)
        case "failure":
            log.fail(Failure(Cause.EXCEPTION, (line.text,), line.rank, at=line.at, line=line.text))


def _read_values(groups: dict[str, str | None], step: int | None, line: Line, log: Log) -> None:
    numbers = {key: parse_number(text) for key, text in groups.items() if key not in _COUNTS}
    metrics = with_common_names({key: value for key, value in numbers.items() if value is not None})
    if step is None or (EVAL_LOSS in metrics and LOSS not in metrics):
        log.note(line, metrics, None if log.counter.offset else step)
        return
    log.leads("user", Authority.USER)
    size, epochs = (parse_count(groups.get(key)) for key in _COUNTS[1:])
    position = Position(step, size, parse_count(metrics.get(EPOCH)), epochs)
    log.take_position(line, position, metrics)
