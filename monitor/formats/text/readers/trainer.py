"""The Hugging Face Trainer, and TRL, Axolotl, Unsloth, LLaMA-Factory and ms-swift on top of it."""

import re
from functools import lru_cache

from msgspec import field

from monitor.formats.names import FirstEvaluation, common_names
from monitor.formats.numbers import parse_count
from monitor.formats.text.format import Format
from monitor.formats.text.line import EVIDENCE_CHARS, Line
from monitor.formats.text.log import Log
from monitor.formats.text.mappings import numbers_of, parse_mapping, parse_numbers
from monitor.model.config import RunConfig
from monitor.model.events import Phase, Reading
from monitor.model.files import Note
from monitor.model.values import EPOCH, EVAL_LOSS, LEARNING_RATE, LOSS

_DICT = re.compile(
    r"\{'[^{}]{1,20000}+\}"
    # A metric may be a dict itself, or an array that goes on over several lines.
    r"|^\{'(?:eval_\w{0,80})?loss': [^,]{1,40}+, (?:.{0,20000}\}|.{0,20000}(?:array|tensor)\(\[.*+)"
)
_NUMBERED = re.compile(r"(?i)\bstep[ :=]{1,2}(\d{1,15}(?:/\d{1,15})?)\W{1,4}$")
_TOTAL = re.compile(r"Total (?:optimization )?steps = ([\d,]{1,20})")
_RESUMED = re.compile(
    r"(?:Continuing training from|Resuming training from checkpoint with epoch \d+ and) "
    r"global step (\d{1,15})"
)
_SAVING = re.compile(r"Saving model checkpoint to (.{1,1000})")
_DELETING = re.compile(r"Deleting older checkpoint \[(.{1,1000}?)\]")
_CHECKPOINT = re.compile(r"(?:tmp-)?(checkpoint-(\d{1,15}))/?$")
_BANNER = re.compile(r"\*{3,5} ?(?:Running (training|eval\w*|prediction)|(train) metrics)", re.I)
_SETTINGS = frozenset({"seed", "batch_size", "weight_decay", "output_dir"})
_TO_JSON = bytes.maketrans(b"'", b'"')
_STATED_STEP = ("global_step/max_steps", "global_step", "step")


@lru_cache(maxsize=32)
def _layout(keys: tuple[str, ...]) -> tuple[str, ...] | None:
    """The metrics' names, if these are the keys of an ordinary loss dict."""
    unusual = {*_STATED_STEP, *_SETTINGS}.intersection(keys)
    ordinary = {LOSS, EPOCH, LEARNING_RATE}.issubset(keys) and not unusual
    return common_names(keys) if ordinary else None


def plain_metrics(text: bytes) -> dict[str, float] | None:
    """A short way for a loss dict that holds nothing but numbers. None for anything else."""
    metrics = parse_numbers(text.translate(_TO_JSON))
    if metrics is None or (names := _layout(keys := tuple(metrics))) is None:
        return None
    return metrics if names == keys else dict(zip(names, metrics.values(), strict=True))


class Trainer(Format):
    name = "Hugging Face Trainer"
    cues = ("{'", "*****", "steps = ", "global step", "checkpoint")

    evaluation: FirstEvaluation = field(default_factory=FirstEvaluation)

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        if found := _DICT.search(body):
            return self._read_dict(found, line, log)
        if found := _BANNER.search(body):
            word = (found[1] or found[2]).lower()
            if word == "training":
                self.evaluation = FirstEvaluation()
            _read_banner(word, line, log)
        elif found := _TOTAL.search(body):
            log.configure(line, RunConfig(total_steps=parse_count(found[1].rstrip(",")) or None))
        elif found := _RESUMED.search(body):
            log.launch(line, int(found[1]))
        elif found := _SAVING.match(body) or _DELETING.match(body):
            _read_save(found[1], line, log, deleted=found.re is _DELETING)
        return found is not None

    def is_whole(self, text: str) -> bool:
        return text.endswith("}") and "'epoch': " in text and text.count("{") == 1

    def notes(self, log: Log) -> list[Note]:
        if not log.trainer or log.config.precision != "fp16" or log.skips.seen:
            return []
        if "DeepSpeed" in log.formats:
            return []
        text = "The Trainer never prints its fp16 loss scale, so a collapse shows late."
        return [Note("loss_scale_unlogged", text, "Log `accelerator.scaler.get_scale()`.")]

    def _read_dict(self, found: re.Match[str], line: Line, log: Log) -> bool:
        text = found[0]
        values = parse_mapping(text)
        # A Trainer that counts tokens puts its running time into every loss dict.
        closing = "train_runtime" in values and LOSS not in values
        evaluation = any(key.startswith("eval_") for key in values)
        usual = closing or evaluation or {EPOCH, LEARNING_RATE} <= values.keys()
        if not (usual or (EPOCH in values and (log.trainer or isinstance(values[EPOCH], float)))):
            return False
        own_loop = "step" in values and not isinstance(values.get(EPOCH), float)
        if own_loop or (_SETTINGS & values.keys() and not log.trainer):
            return False
        log.rest = line.body[found.end() :]
        head = line.text.partition(text[:40])[0]
        line = Line((head + text)[:EVIDENCE_CHARS], text, text, line.at, line.rank)
        if numbered := _NUMBERED.search(head):
            values.setdefault("step", numbered[1])
        step, total = _stated_step(values)
        metrics = numbers_of({k: v for k, v in values.items() if k not in _STATED_STEP})
        named = self.evaluation.named(metrics)
        if closing:
            log.bar.confirm(line, log, relaunched=False)
            log.finish(line, step)
        elif LOSS in metrics or (evaluation and EVAL_LOSS in named):
            self._take(named, step, total, line, log)
        elif log.trainer or evaluation or _is_extra(metrics, log):
            log.note(line, {key: value for key, value in metrics.items() if key != EPOCH}, step)
        else:
            log.rest = ""
            return False
        return True

    def _take(
        self, metrics: dict[str, float], step: int | None, total: int | None, line: Line, log: Log
    ) -> None:
        if any(key.startswith("eval_") for key in metrics) and LEARNING_RATE not in metrics:
            metrics.pop(LOSS, None)
            log.phase = None
            log.bar.evaluated()
        else:
            log.trainer = log.step_losses = True
            log.bar.confirm(line, log, relaunched=log.finished or log.failed)
            log.bar.printed = True
        log.moves += 1
        log.events.append(
            Reading(metrics, step, total, counted=step is None, at=line.at, line=line.text)
        )


def _is_extra(metrics: dict[str, float], log: Log) -> bool:
    """What a subclass logs on its own, such as the parts of its loss, before the first loss."""
    whole = {"train_loss", "total_loss", "lr", LEARNING_RATE}
    return log.bar.wiped and not log.bar.labelled and whole.isdisjoint(metrics)


def _stated_step(values: dict[str, object]) -> tuple[int | None, int | None]:
    stated = next((values[key] for key in _STATED_STEP if key in values), "")
    step, _, total = str(stated).partition("/")
    return parse_count(step), parse_count(total)


def _read_banner(word: str, line: Line, log: Log) -> None:
    if word == "training":
        log.launch(line)
        # Dicts will follow, so a loss that the script prints before them is no reading.
        log.step_losses = log.step_losses or "|trainer.py:" in line.text
    elif word == "train":
        log.finish(line)
    else:
        log.activity(line, Phase.EVALUATING)


def _read_save(path: str, line: Line, log: Log, *, deleted: bool) -> None:
    if found := _CHECKPOINT.search(path):
        log.saved(line, path[: found.start()] + found[1], int(found[2]), deleted=deleted)
    else:
        log.activity(line, Phase.SAVING)
