"""Hand-written loops, and trainers that print like one: torchtitan, torchtune, NeMo and others.

It would sooner miss a line than take a setting, a sample or a remark for a reading.
"""

import re

from msgspec import field

from monitor.formats.names import common_name, loss_kind, with_common_names
from monitor.formats.text.counter import Authority
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.phrases import MAX_KEY_WORDS, numbers_in, take_apart
from monitor.formats.text.readers.settings import lists_settings
from monitor.formats.text.statement import Loop, Statement, Unit, as_evaluation
from monitor.model.events import Activity, Phase
from monitor.model.values import EVAL_LOSS, LOSS

_ASIDE = re.compile(r"(?:wandb|export|python\d?|torchrun|usage|File)\b|\++ |# |['\"{]")
_QUOTES = re.compile(r" --[a-z]|\\n|': ['\"][^'\"]{0,200}(?:oss|tep)\b")
_PROSE = re.compile(r"\b(?:the|so|we|you|that|this|which|are|was|will|a)\b ")
_EVALUATION = re.compile(
    r"(?<![\w/.])(?:e?val|valid(?:at(?:e|ion|ing))?|evaluat(?:e|ion|ing)|test(?:ing)?|dev)\b"
)
_EPOCH_HEADING = re.compile(
    r"\W*+(?:(?:start|begin|train|run)[a-z]* (?:of |for |training )?)?epoch\b"
)
_DIGITS = re.compile(r"[\d\s.,+-]+")
_LOSSLESS = "counter"
_MAX_CHARS = 8000
_MAX_HEADING_WORDS = 8
_STAGES_OF_A_SCRIPT = 20


class Loops(Format):
    name = "training loop"
    cues = ("loss", "step", "iter", "epoch", "tick ", "batch ", "valid", "eval", "test")

    loop: Loop = field(default_factory=Loop)
    plain_loss: bool = False
    """Some line has had a loss by that very name, so a lone part of it is no stand-in."""
    heading: Statement | None = None
    """A line with a step alone, whose loss may follow on the next."""
    shape: str = ""
    count: int = 0
    """Of the last line that had a counter and no loss. It is trusted once it has risen."""

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        if log.trainer or len(body) > _MAX_CHARS or _ASIDE.match(body):
            return False
        words = body.lower()
        if "loss" not in words and _EVALUATION.search(words):
            _note_evaluating(line, log)
            return False
        fields = numbers_in(body)
        if not fields or any(field.words > 2 * MAX_KEY_WORDS for field in fields):
            return False
        if _QUOTES.search(body) or len(_PROSE.findall(words)) > 1 or lists_settings(body):
            return False
        said = take_apart(fields)
        plain = any(common_name(key) == LOSS for key in said.metrics)
        said.metrics = self._name(said.metrics, words, plain=plain)
        if LOSS not in said.metrics and EVAL_LOSS not in said.metrics:
            return self._read_lossless(said, words, line, log)
        if said.index is None and said.epoch is None:
            if self.heading and plain and LOSS in said.metrics:
                self.heading.metrics, said = said.metrics, self.heading
            elif not _stands_alone(said, line, log, plain=plain):
                return False
        self.heading = None
        self.plain_loss = self.plain_loss or (plain and LOSS in said.metrics)
        self.loop.take(said, self.name, line, log)
        return True

    def _name(self, values: dict[str, float], words: str, *, plain: bool) -> dict[str, float]:
        head = words.partition("loss")[0]
        if _EVALUATION.search(head) and "train" not in head:
            return as_evaluation(values)
        if self.plain_loss and not plain:
            values = {key: value for key, value in values.items() if loss_kind(key) != LOSS}
        return with_common_names(values)

    def _read_lossless(self, said: Statement, words: str, line: Line, log: Log) -> bool:
        if said.index is None:
            if said.epoch is not None and _is_epoch_heading(said, words, log):
                log.epoch, log.epochs = said.epoch, said.epochs or log.epochs
            return False
        shape = _DIGITS.sub("", words)[:12]
        trusted = shape == self.shape and (log.leader == _LOSSLESS or said.index > self.count)
        if log.leader != _LOSSLESS:
            self.shape, self.count = shape, said.index
        named = said.unit is not Unit.BATCH or "batch" in words
        alone = named and len(words.split()) <= MAX_KEY_WORDS and not _is_setting(line)
        self.heading = said if alone else None
        counts_steps = named and (said.metrics or (said.size or 0) > _STAGES_OF_A_SCRIPT)
        if not (trusted and counts_steps) or log.step_losses or log.authority is Authority.BAR:
            return False
        said.metrics = {}
        self.loop.take(said, _LOSSLESS, line, log)
        return True


def _is_setting(line: Line) -> bool:
    return bool(re.match(r"\s*+\w{1,40}s ?[:=]", line.body))


def _is_epoch_heading(said: Statement, words: str, log: Log) -> bool:
    """`epoch: 100` is a setting, unless it comes in its turn."""
    in_turn = said.epoch in (0, 1, (log.epoch or 0) + 1, (log.counter.epoch or 0) + 1)
    short = len(words.split()) <= _MAX_HEADING_WORDS
    return bool(_EPOCH_HEADING.match(words)) and (bool(said.epochs) or (in_turn and short))


def _stands_alone(said: Statement, line: Line, log: Log, *, plain: bool) -> bool:
    """With no counter beside it, only a loss that is plainly a measured one is a reading."""
    in_a_dump = line.inner[:1].isspace() and log.epoch is None
    if LOSS not in said.metrics:
        return not (in_a_dump and log.step is None and not log.moves)
    measured = not said.metrics[LOSS].is_integer() or ".00" in line.body or bool(log.moves)
    return plain and measured and not in_a_dump


def _note_evaluating(line: Line, log: Log) -> None:
    if log.step is None:
        return
    if log.phase is Phase.EVALUATING:
        log.stirred = Activity(Phase.EVALUATING, provisional=True, line=line.text)
    else:
        log.activity(line, Phase.EVALUATING)
