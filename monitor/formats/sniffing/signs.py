"""How much some lines look like a training log, like any program's output, or like code."""

import re
from collections import Counter

from monitor.formats.names import CUES, common_name, is_step_key, sureness
from monitor.formats.parser import TemplateReport
from monitor.formats.text import TextParser
from monitor.model.events import Failure, Overflow, Progress
from monitor.model.values import EPOCH

CONVINCING = 20
"""So many signs of training make a log of a file that otherwise looks like something else."""

_AT_EACH_END = 15
_UNCUED_LINES = 70
_REPEATS = 5
_LOOKED_AT_CHARS = 400
_NUMBERS = str.maketrans("", "", "0123456789 \t+-.e")
_CUE = re.compile("|".join(map(re.escape, CUES)))
_WORD = re.compile(r"[^\W\d]")
_OUTPUT = re.compile(
    r"^.{0,40}?\d\d:\d\d:\d\d|\b(?:info|warn(?:ing)?|debug|error)(?:\]|:| +[-|] |\|)|\.py[:\"]"
    r"|\x1b\[|\.{5} \S|^\W{0,3}(?:rank ?\d|wandb:|nccl|srun:)|\d(?:it/s|s/it|%\|)"
    r"|\w[=:] ?-?\d[\d.e-]*+\W{1,4}\w+[=:] ?-?\d|^[\w.]*(?:namespace|arguments)\(|^\+\++ \w"
    # What a job prints of its arguments and its model may fill all that we look at.
    r"|^\w++=\S*,$|^ *+\([\w-]++\): \w++\(|torch\.size\(\[|\.(?:weight|bias)\b"
)
_CODE = re.compile(
    r"#!/|#sbatch |#include |#{2,4} [a-z]|(?:from [\w.]+ )?import [\w.]+(?:$|,| as )"
    r"|\s*(?:def|class) \w+[(:]|\s*(?:export|fi$|done$)\b"
)


def signs_of_training(lines: list[str]) -> int:
    """How many readings and bars the log reader finds. An error or an overflow counts twice."""
    lines = _worth_reading(lines)
    if not lines:
        return 0
    parser = TextParser()
    events = parser.feed("".join([*lines, "\n"]).encode()) + parser.flush()
    readings = sum(each.rows for each in parser.report().templates() if _is_a_reading(each))
    troubles = sum(isinstance(event, Failure | Overflow) for event in events)
    return readings + 2 * troubles + sum(isinstance(event, Progress) for event in events)


def _worth_reading(lines: list[str]) -> list[str]:
    """The two ends, and the first lines of each kind that recurs, with the heading above them.

    Each new kind of line takes the reader long, and prose, code and data sets are full of them.
    Bare numbers are not worth reading at all.
    """
    kinds = [line[:100].translate(_NUMBERS) for line in lines]
    counts, seen, kept = Counter(kinds), Counter[str](), set[int]()
    for place, kind in enumerate(kinds):
        is_wanted = counts[kind] > 1 and seen[kind] < CONVINCING and len(kept) < 3 * _UNCUED_LINES
        if is_wanted and (len(kept) < _UNCUED_LINES or _CUE.search(lines[place][:100].lower())):
            seen[kind] += 1
            kept |= {place} if seen[kind] > 1 else {place - 1, place}
    middle = range(_AT_EACH_END, len(lines) - _AT_EACH_END)
    some = [
        line
        for place, line in enumerate(lines)
        if place in kept or (place not in middle and len(line) < _LOOKED_AT_CHARS)
    ]
    has_words = any(map(_WORD.search, seen)) or _CUE.search("".join(some).lower())
    return some if has_words or output_lines(some[-_REPEATS:]) else []


def _is_a_reading(template: TemplateReport) -> bool:
    """The reader would follow even bare numbers, so words have to bear it out."""
    metrics = [slot.name for slot in template.slots if slot.role == "metric" and slot.name]
    counters = [slot.name for slot in template.slots if slot.role in ("step", "epoch")]
    if template.format or any(sureness(name) is not None for name in metrics):
        return True
    is_named = any(is_step_key(name) or common_name(name) == EPOCH for name in counters)
    return template.rows >= _REPEATS and (is_named or bool(counters and metrics))


def output_lines(lines: list[str]) -> int:
    return sum(bool(_OUTPUT.search(line[:_LOOKED_AT_CHARS].rstrip().lower())) for line in lines)


def code_lines(lines: list[str]) -> int:
    return sum(bool(_CODE.match(line[:_LOOKED_AT_CHARS].rstrip().lower())) for line in lines)
