"""The many ways in which scripts say that they start, resume, evaluate, save or are done."""

import re

from monitor.formats.numbers import parse_count
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.model.config import RunConfig
from monitor.model.events import Phase

_TRAINING = r"(?:the |all |model )?(?:pre-?|post-?)?(?:training|fine-?tuning)"
_FINISHED = re.compile(
    rf"{_TRAINING}(?: (?:is|has|was|has been|process|run|job|loop))?(?: successfully)?"
    r" (?:complete|completed|finished|done|ended)\b"
    rf"|(?:finished|done|completed|end of) {_TRAINING}\b"
    r"|(?:total )?training time:? \d+(?: days?, \d+)?:\d\d:\d\d|total training time"
    r"|end time of running main|early stop(?:ping|ped)(?: triggered| at| after|[.!]*$)"
    r"|\d+ epochs completed in|reached max(?:imum)? steps|wandb: waiting for w&b .{0,40}\(success\)"
    r"|best metric: \S+ \(epoch \d|e2e_train_time :"
    r"|optimization (?:finished|done)\b|loss for final step:|训练(?:完成|结束)(?![^!！。.,，:： ])"
)
_OF_A_PART = re.compile(
    r"(?:for|of|on|in|with) (?:epoch|fold|step|batch|round|task)|training epoch|\?"
)
_STARTS = re.compile(
    rf"(?:start(?:ing|ed)?|begin(?:ning)?)(?: to)? (?:{_TRAINING}|train(?:er)?\b)"
    r"(?! ?(?:for |on |of )?epoch)"
    r"|training start(?:s|ed|ing)\b|starting job|ignoring input"
)
_STARTS_AT = re.compile(r"training starts at step (\d{1,15})")
_RESUMES = re.compile(
    r"(?:auto[- ]?)?resum(?:e|ed|ing)\b.{0,30}?\b(?:from|at)\b|using auto-resume"
    r"|load(?:ed|ing) (?:the )?(?:model from \S*checkpoint-|checkpoint (?:at|from) step)"
)
_SAVES = re.compile(
    r"(?:(?P<ended>finished saving|saved|successfully saved)|saving|writing|dumping)"
    r" (?:\w+ ){0,4}?(?:checkpoint|ckpt|model|state|snapshot|weights|adapter)"
    r"|(?:\w+ ){0,2}?(?:checkpoint|ckpt|model)\b.{0,40}? (?P<was>saved)\b"
    r"|\S+ (?:(?P<swin>saved) !|saving\.\.\.)"
)
_PATH = re.compile(
    r"(?i)(?<![^\s'\"(\[])[^\s'\"(\[]{0,400}?"
    r"(?:\.(?:pt|pth|ckpt|pth\.tar|bin|h5|keras)|(?:checkpoint|step|iter)[-_]?\d+)"
    r"(?=/?(?:[\s'\",)\]]|\.+(?:\s|$)|$))"
)
_STEP = re.compile(r"(?i)(?:checkpoint-|(?:step|iter(?:ation)?)[-_ =:]{0,2}|-ba)(\d{1,15})")
_EVALUATES = re.compile(
    r"(?:(?:start(?:ing)?|begin(?:ning)?|running|run|performing) (?:\w+ )?"
    r"(?:eval|valid|test|inference|sampling)|evaluating\b|validating\b|generating samples)"
)
_PLAN = re.compile(r"total (?:training )?(?:iterations|steps)[ :=]+([\d,]{1,19}\d|\d)\b")
_DECORATION = re.compile(r"(?:\[[\w:+*!. -]{1,20}\]|nohup:|[\W_])*+")
_SEARCHED_CHARS = 600


class Milestones(Format):
    name = "milestones"
    cues = (
        *("train", "tuning", "resum", "saving", "saved", "checkpoint", "eval", "valid", "test"),
        *("early stop", "running main", "epochs completed", "ignoring input", "starting job"),
        *(
            "steps",
            "iterations",
            "sampling",
            "(success)",
            "best metric",
            "optimization ",
            "final step",
            "训练",
        ),
    )

    def read(self, line: Line, log: Log) -> bool:
        """Takes only a line that cannot also hold a reading."""
        body = line.body[:_SEARCHED_CHARS]
        opening = _DECORATION.match(body)
        body = body[opening.end() :] if opening else body
        words = body.lower()
        if _FINISHED.match(words):
            # A job script prints its closing words whether or not the trainer died.
            by_rote = log.just_failed and "do not forget" not in words
            if not (by_rote or _OF_A_PART.search(words) or _is_mid_run(words, log)):
                log.finish(line)
        elif found := _SAVES.match(words):
            _read_save(body, line, log, done=bool(found.lastgroup))
        elif found := _STARTS_AT.match(words):
            log.launch(line, int(found[1]) - 1 or None)
        elif _RESUMES.match(words):
            step, path = _STEP.search(body), _PATH.search(body)
            log.may_launch(line, int(step[1]) if step else None, path[0] if path else None)
        elif _STARTS.match(words):
            log.may_launch(line)
        else:
            if _EVALUATES.match(words):
                log.activity(line, Phase.EVALUATING)
            _read_plan(words, line, log)
            return False
        _read_plan(words, line, log)
        return True


def _read_plan(words: str, line: Line, log: Log) -> None:
    if log.step is None and "loss" not in words and (found := _PLAN.search(words)):
        log.configure(line, RunConfig(total_steps=parse_count(found[1]) or None))


def _is_mid_run(words: str, log: Log) -> bool:
    """Some loops say `Training complete` or give a `Training time` after every epoch."""
    epoch, epochs = log.epoch or log.counter.epoch, log.epochs
    return "early" not in words and bool(epoch and epochs and epoch < epochs - 1)


def _read_save(body: str, line: Line, log: Log, *, done: bool) -> None:
    path = _PATH.search(body)
    if path and not log.trainer and not log.finished:
        step = _STEP.search(path[0].rpartition("/")[2])
        log.saved(line, path[0], int(step[1]) if step else None)
    if done or not path or log.trainer:
        log.activity(line, Phase.SAVING, done=done)
