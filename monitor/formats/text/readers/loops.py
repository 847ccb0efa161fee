"""Hand-written loops, and trainers that print like one: torchtitan, torchtune, NeMo and others.

It would sooner miss a line than take a setting, a sample or a remark for a reading.
"""

import re

from msgspec import field, structs

from monitor.formats.names import loss_kind
from monitor.formats.numbers import parse_count
from monitor.formats.records import is_score
from monitor.formats.text.counter import Authority
from monitor.formats.text.fields import Field
from monitor.formats.text.format import Format
from monitor.formats.text.habits import Habits
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.loop import Loop
from monitor.formats.text.phrases import MAX_KEY_WORDS, numbers_in, take_apart
from monitor.formats.text.readers.settings import lists_settings
from monitor.formats.text.shorthand import CUES, spelt_out, with_loss_named
from monitor.formats.text.statement import Statement, Unit, marked_as_evaluation
from monitor.model.events import Activity, Phase
from monitor.model.values import EVAL_LOSS, LOSS

_ASIDE = re.compile(
    r"(?:wandb|export|python\d?|torchrun|usage|File)\b|\++ |# |['\"{]|v3 \(\w+ loss, Normalizer"
)
_DICT_ITEM = re.compile(r"\{?'([\w/]{1,80}': \S{1,40}?)[,}]")
_NUMBERED = re.compile(r"\[? *+(\d{1,12})(?:: |(?:\] ?| +)(?=[A-Za-z|\[]))")
_SECTION = re.compile(
    r"\W*+(?:running )?(?:val|eval|test)[a-z]*+(?: (?:error|results?|set|metrics|phase))?\W*+"
)
_LOOKS_BACK = re.compile(
    r"(?i)(?<![\w./-])(?:best|sav(?:ed|ing)|load(?:ed|ing)|checkpoint|config|restor(?:ed|ing))[ :]"
    r"[^|]*(?:epoch|step|iter|loss)"
)
_MARKED_EVALUATION = re.compile(r"[(\[](?:e?val|test)[a-z]{0,8}[)\]]$")
_ESTIMATOR_RESULTS = "saving dict for global step"
_QUOTES = re.compile(r" --[a-z]|\\n|': ['\"][^'\"]{0,200}(?:oss|tep)\b")
_PROSE = re.compile(r"\b(?:the|so|we|you|that|this|which|are|was|will|a)\b ")
_EVALUATION = re.compile(
    r"(?<![\w/.])(?:e?val|vali|valid(?:at(?:e|ion|ing))?|evaluat(?:e|ion|ing)|test(?:ing)?|dev)\b"
)
_EPOCH_HEADING = re.compile(
    r"\W*+(?:(?:start|begin|train|run)[a-z]* (?:of |for |training )?)?epoch\b"
)
# Ranks write a line and its end apart, so another's may follow on its last digit.
_GLUED = re.compile(r"(\[?[A-Za-z]{4,12}+[ :=\[]).{0,400}?[.-]\d{1,20}+(?=\1)")
_LIST = re.compile(r"\[[-\d.e]{1,30}, ")
_DIGITS = re.compile(r"[\d\s.,+-]+")
_LOSSLESS = "counter"
_BARE = "#"
_MAX_CHARS = 8000
_MAX_HEADING_WORDS = 8
_STAGES_OF_A_SCRIPT = 20


class Loops(Format):
    name = "training loop"
    cues = ("loss", "step", "iter", "epoch", "tick ", "batch ", "valid", "eval", "test", *CUES)

    loop: Loop = field(default_factory=Loop)
    habits: Habits = field(default_factory=Habits)
    heading: Statement | None = None
    """A line with a step alone, whose loss may follow on the next."""
    under_evaluation: bool = False
    """A heading such as `Validation:` waits for its loss."""
    shape: str = ""
    count: int = 0
    """Of the last line that had a counter and no loss. It is trusted once it has risen."""

    def read(self, line: Line, log: Log) -> bool:
        if not log.trainer and (glued := _GLUED.match(line.body)):
            log.rest = line.body[glued.end() :]
            line = structs.replace(line, body=glued[0])
        body = "" if log.trainer else self._in_plain_words(line.body)
        words = body.lower()
        if "loss" not in words and _EVALUATION.search(words):
            self.under_evaluation = self.under_evaluation or bool(_SECTION.fullmatch(words))
            _note_evaluating(line, log)
            if "acc" not in words or not _EPOCH_HEADING.match(words):
                return False
        fields = numbers_in(body)
        if not fields or _is_talk(fields, body, words):
            return False
        said = take_apart(fields)
        line = _with_stated_rank(said, line)
        plain = self._name(said, words, log)
        if LOSS not in said.metrics and EVAL_LOSS not in said.metrics:
            return self._read_lossless(said, words, line, log)
        if said.index is None and said.epoch is None:
            if self.heading and plain:
                self.heading.metrics, said = said.metrics, self.heading
            elif self._is_numbered(said, body, line, log):
                line = structs.replace(line, rank=None)
            elif not _stands_alone(said, line, log, plain=plain):
                return False
        self.heading = None
        self.under_evaluation = self.under_evaluation and said.index is not None
        self.habits.plain_loss |= plain and "loss" in line.body.lower()
        self.loop.take(said, self.name, line, log)
        return True

    def _in_plain_words(self, body: str) -> str:
        """Empty for a line that cannot be a loop's report."""
        if self.heading and (item := _DICT_ITEM.fullmatch(body)):
            return item[1]
        if len(body) > _MAX_CHARS or _ASIDE.match(body):
            return ""
        body = spelt_out(body)
        return body if self.habits.plain_loss or "loss" in body.lower() else with_loss_named(body)

    def _name(self, said: Statement, words: str, log: Log) -> bool:
        """True if it has a training loss by that very name."""
        head = words.partition("loss")[0]
        if said.epoch is not None or (said.index is not None and not _names_epochs(log)):
            self.under_evaluation = False
        marked = words[-1] in ")]" and words.count("loss") == 1 and _MARKED_EVALUATION.search(words)
        evaluates = self.under_evaluation or marked or _EVALUATION.search(head)
        if (evaluates and "train" not in head) or head.startswith(_ESTIMATOR_RESULTS):
            said.metrics = marked_as_evaluation(said.metrics)
        return self.habits.rename(said, log.epoch if said.epoch is None else said.epoch)

    def _is_numbered(self, said: Statement, body: str, line: Line, log: Log) -> bool:
        """As in `100: loss 0.5`, where the number may already have been taken off as a rank."""
        found = _NUMBERED.match(body) or _NUMBERED.match(line.text)
        if not found or LOSS not in said.metrics or self.habits.numbers_ranks:
            return False
        if log.step_losses and self.loop.counter != _BARE:
            return False
        if not self.habits.is_step(int(found[1])):
            log.step_losses = False
            return False
        said.index, said.unit, said.counter = int(found[1]), Unit.STEP, _BARE
        return True

    def _read_lossless(self, said: Statement, words: str, line: Line, log: Log) -> bool:
        if said.index is None:
            if said.epoch is None or not _is_epoch_heading(said, words, log):
                return False
            scored = any(map(is_score, said.metrics))
            if scored:
                self.loop.end_epoch(said, line, log)
            if not (scored and log.step_losses):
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


def _is_talk(fields: list[Field], body: str, words: str) -> bool:
    """Prose, a quotation, settings, or a remark about an earlier reading."""
    if any(field.words > 2 * MAX_KEY_WORDS for field in fields):
        return True
    if _LOOKS_BACK.search(fields[0].gap):
        return not words.startswith(_ESTIMATOR_RESULTS)
    prose = set(_PROSE.findall(words))
    if len(prose) > 1 or (prose and all(field.value.is_integer() for field in fields)):
        return True
    return bool(_QUOTES.search(body)) or lists_settings(body)


def _with_stated_rank(said: Statement, line: Line) -> Line:
    rank = parse_count(said.metrics.get("Rank", said.metrics.get("rank")))
    return line if rank is None else structs.replace(line, rank=rank)


def _names_epochs(log: Log) -> bool:
    """Each line of training has had the epoch in it."""
    return log.counter.epoch is not None and log.epoch is None


def _is_setting(line: Line) -> bool:
    return bool(re.match(r"\s*+\w{1,40}s ?[:=]", line.body))


def _is_epoch_heading(said: Statement, words: str, log: Log) -> bool:
    """`epoch: 100` is a setting, unless it comes in its turn."""
    in_turn = said.epoch in (0, 1, (log.epoch or 0) + 1, (log.counter.epoch or 0) + 1)
    short = len(words.split()) <= _MAX_HEADING_WORDS
    return bool(_EPOCH_HEADING.match(words)) and (bool(said.epochs) or (in_turn and short))


def _stands_alone(said: Statement, line: Line, log: Log, *, plain: bool) -> bool:
    """With no counter beside it, only a loss that is plainly a measured one is a reading."""
    if _LIST.search(line.body):
        return False
    in_a_dump = line.inner[:1].isspace() and log.epoch is None
    if LOSS not in said.metrics:
        return not (in_a_dump and log.step is None and not log.moves)
    measured = not said.metrics[LOSS].is_integer() or ".00" in line.body or bool(log.moves)
    parts = 1 + sum(loss_kind(key) == LOSS for key in said.metrics.keys() - {LOSS})
    return (plain or (log.epoch is not None and parts > 1)) and measured and not in_a_dump


def _note_evaluating(line: Line, log: Log) -> None:
    if log.step is None:
        return
    if log.phase is Phase.EVALUATING:
        log.stirred = Activity(Phase.EVALUATING, provisional=True, line=line.text)
    else:
        log.activity(line, Phase.EVALUATING)
