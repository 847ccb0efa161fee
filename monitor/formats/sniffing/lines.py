"""How much a text's lines look like a program's output, or like something a person wrote."""

import re
from collections import Counter
from typing import NamedTuple

LOOKED_AT_CHARS = 400
_VALUE = r"[-+]?(?:\d+\.\d|\d+e-\d|nan\b|inf\b)"
_OF_TRAINING = re.compile(
    rf"loss[\w/]*+['\"]?\s*+[:=]?\s*+['\"]?(?:tensor\()?{_VALUE}|\d%\||\d(?:it/s|s/it)\b"
    r"|traceback \(most recent call last\):\s*$|loss scale(?::| to:?) \d|slurmstepd[\w-]*: "
    r"|\*\*\* (?:job|step) \d|^[\w.]*error: |\b(?:step|iter(?:ation)?|epoch)\W{0,8}\d+ ?/ *\d"
)
_OF_A_PROGRAM = re.compile(
    r"^.{0,40}?\d\d:\d\d:\d\d|\b(?:info|warn(?:ing)?|debug|error)(?:\]|:| +[-|] |\|)|\.py[:\"]"
    r"|\x1b\[|\.{5} \S|^\W{0,3}(?:rank ?\d|wandb:|nccl|srun:)|\b(?:step|iter\w*|epoch)\W{1,3}\d"
    r"|\w[=:] ?-?\d[\d.e-]*+\W{1,4}\w+[=:] ?-?\d|^[\w.]*(?:namespace|arguments)\(|^\+\++ \w"
    # What a job prints of its arguments and its model may fill all that we look at.
    r"|^\w++=\S*,$|^ *+\([\w-]++\): \w++\(|torch\.size\(\[|\.(?:weight|bias)\b"
)
_OF_A_PERSON = re.compile(
    r"#!/|#sbatch |#include |```|#{2,4} [a-z]|(?:from [\w.]+ )?import [\w.]+(?:$|,| as )"
    r"|\s*(?:def|class) \w+[(:]|\s*(?:return|elif|export|fi$|done$)\b|\s*self\.\w+ = "
)
_TABLE_HEADER = re.compile(
    r"[\s|#]*+(?:\w{1,9}_)?(?:ep|epoch|step|it|itr|iter\w*|update|batch)s?[\s|][\w\s/|()@%-]*+$"
)
# `Schritt 7 | Fehler 0.512` names a counter and a measurement in whatever language it likes.
_COUNTER_AND_VALUE = re.compile(
    r"(?:[^\W\d]'?[ :=：#(\[]|^\W?)\W{0,6}\d++(?![.a-z]).*?[^\W\d][)']?[ :=：]\W{0,6}\d*\.\d\d"
)
# Stable-Baselines and its kin print a box with one metric a row.
_BOX_ROW = re.compile(r"\| +[\w/]+ +\| [-\d.e+]+ +\|$")
_NUMBERS = re.compile(r"[-\d.\s]+")
_REPEATS = 5
_LOSS_KEY = re.compile(r"(?i)(?:\w{1,20}[ _/])?loss")
_TABLE_ROW = re.compile(r"[\s|]*+\d++[\s|]++[-\d]")
_SETTING = re.compile(r"\s*(?:#|- |[\w./\"'-]+ *[:=](?:\s|$))")


class Tally(NamedTuple):
    lines: int
    training: int
    """Lines with a loss, a bar, an overflow or an error."""
    output: int
    """Those, and lines with a time, a log level, a counter or the like."""
    written: int
    """Lines of code or Markdown."""


def tally(lines: list[str]) -> Tally:
    training = output = written = 0
    in_table = False
    templates: Counter[str] = Counter()
    for line in lines:
        text = line[:LOOKED_AT_CHARS].lower()
        if _OF_A_PERSON.match(text):
            written += 1
        elif _OF_TRAINING.search(text) or (in_table and _TABLE_ROW.match(text)):
            training += 1
        elif _TABLE_HEADER.match(text):
            in_table = True
        else:
            output += _OF_A_PROGRAM.search(text) is not None
            if _BOX_ROW.match(text) or _COUNTER_AND_VALUE.search(text):
                templates[_NUMBERS.sub("", text)] += 1
    training += sum(count for count in templates.values() if count >= _REPEATS)
    return Tally(len(lines), training, training + output, written)


def shows_training(lines: list[str]) -> bool:
    """Whether text that parses as settings has more in it than settings."""
    for line in lines:
        text = line[:LOOKED_AT_CHARS].lower()
        if _SETTING.match(text):
            # One `aux_loss: 0.1` is a weight; `step: 10 loss: 2.5` and `KeyError: 'x'` are not.
            key, _, value = text.partition(":")
            is_error = key.endswith(("error", "exception")) and key != line[: len(key)]
            if is_error or (
                not key.lstrip().startswith("#") and _OF_TRAINING.search(value.partition("#")[0])
            ):
                return True
        elif not line[0].isspace() and _OF_TRAINING.search(text):
            return True
    # Settings give each key once, while a launcher's `0: ` starts every line of that rank.
    keys = Counter(line.partition(":")[0] for line in lines if line[0].isalnum())
    if max(keys.values(), default=0) >= _REPEATS and tally(lines).training:
        return True
    repeated = [line.partition(":")[0] for line in lines if _LOSS_KEY.match(line)]
    return len(set(repeated)) < len(repeated)
