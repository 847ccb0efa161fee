"""Turns a declared message, such as a save, a launch or a death, into its event."""

import re
from collections.abc import Callable
from math import nan

from monitor.formats.numbers import parse_count, parse_number
from monitor.formats.settings_keys import config_from
from monitor.formats.text.causes import both_ends, cause_of, is_echo
from monitor.formats.text.clock import Clock, duration
from monitor.formats.text.declarations import Declaration, cued_by
from monitor.formats.text.learning.learner import Context
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.overflows import Groups
from monitor.model.config import RunConfig
from monitor.model.events import Batch, Cause, Failure, Origin, Phase, Saved, Stopping
from monitor.model.values import LOSS

_PATH = re.compile(
    r"(?i)(?<![^\s'\"(\[])[^\s'\"(\[]{0,400}?"
    r"(?:\.(?:pt|pth|ckpt|pth\.tar|bin|h5|keras)|(?:checkpoint|step|iter)[-_]?\d+)"
    r"(?=/?(?:[\s'\",)\]]|\.+(?:\s|$)|$))"
)
_STEP = re.compile(r"(?i)(?:checkpoint-|(?:step|iter(?:ation)?)[-_ =:]{0,2}|-ba)(\d{1,15})")
_TRAINERS_FOLDER = re.compile(r"(.*?)(?:tmp-)?(checkpoint-(\d{1,15}))(?:/global_step\d+)?/?")
# A shell adds 128 to the number of a signal, and a second launcher may wrap it round.
# PBS adds 256.
_SIGNAL_IN_CODE = {137: 9, 247: 9, 265: 9, 143: 15, 241: 15, 271: 15, 130: 2, 254: 2}
_CAUSE_OF_SIGNAL = {2: Cause.CANCELLED, 9: Cause.KILLED, 15: Cause.KILLED}


def _may_finish(log: Log) -> bool:
    """A job script prints its closing words even if the trainer died, and some loops do after
    every epoch."""
    epoch, epochs = log.epoch or log.at.epoch, log.epochs or log.at.epochs
    return not log.just_failed and not (epoch and epochs and epoch < epochs - 1)


CONDITIONS: dict[str, Callable[[Log], bool]] = {
    "always": lambda log: True,
    "idle": lambda log: log.is_idle,
    "launcher idle": lambda log: log.is_idle and not (log.failed and log.launcher_failed),
    "failed": lambda log: log.failed,
    "not failed": lambda log: not log.failed,
    "not finished": lambda log: not log.finished,
    "not just failed": lambda log: not log.just_failed,
    "not begun": lambda log: log.at.counter is None or log.failed,
    "training": lambda log: log.steps > 0,
    "not training": lambda log: log.ended or not log.began,
    "plausible": _may_finish,
}
"""What a declaration's `when` may ask of the log."""


def find_message(line: Line) -> tuple[Declaration, Groups] | None:
    """A message is looked for with its logger's prefix too, since some look like a part of one."""
    body, inner = both_ends(line.body), both_ends(line.inner).strip()
    for declared in cued_by(inner):
        search = declared.pattern.search
        found = search(body) or (search(inner) if inner != body else None)
        if found and not (declared.unless and re.search(declared.unless, inner, re.IGNORECASE)):
            return declared, found.groupdict()
    return None


def act_on(declared: Declaration, groups: Groups, line: Line, context: Context) -> None:
    log = context.log
    log.recognise(declared.format)
    context.overflows.visible |= "shows overflows" in declared.flags
    if not CONDITIONS[declared.when](log):
        if "resumes" in declared.flags:
            log.hint_at_launch(line)
        return
    if "loss is nan" in declared.flags:
        log.send_rows(Batch(metrics={LOSS: [nan]}, lines=[line.evidence], leads=False))
    match declared.means:
        case "overflow" | "overflowed" | "rescale" | "scale kept":
            context.overflows.read(declared, groups, line, log)
        case "save" | "saving" | "saved" | "deletion":
            _save(declared, groups, line, log)
        case "launch":
            _launch(declared, groups, line, log)
            log.configure(line, _config(groups))
        case "finish":
            if declared.format == "Hugging Face Trainer":
                context.bars.confirm_by_dict(line, log, relaunched=False)
            log.finish(line, parse_count(groups.get("step")), parse_number(groups.get("epoch")))
        case "failure":
            log.fail(_failure_of(declared, groups, line, log), line)
        case "settings":
            log.configure(line, _config(groups))
        case _:
            _note(declared, line, log)


def _note(declared: Declaration, line: Line, log: Log) -> None:
    if declared.means == "stopping":
        log.send(Stopping(declared.cause), line)
        if "exits" in declared.flags:
            log.finish(line)
    elif declared.means == "evaluating":
        log.evaluation_heading = line.offset
        log.activity(line, Phase.EVALUATING)
    elif declared.means == "evaluation heading":
        log.evaluation_heading = line.offset
        log.evaluating(line)
    elif declared.means == "training heading":
        log.evaluation_heading = None


def _launch(declared: Declaration, groups: Groups, line: Line, log: Log) -> None:
    step, path = parse_count(groups.get("step")), groups.get("path")
    if first := parse_count(groups.get("first_step")):
        step = first - 1 or None
    elif "resumes" in declared.flags:
        path = path or (found[0] if (found := _PATH.search(line.body[:1000])) else None)
        step = int(found[1]) if (found := _STEP.search(line.body[:1000])) else None
    log.launch(line, step, path)
    # Dicts will follow, so a loss that the script prints before them is no reading.
    log.trainer |= "|trainer.py:" in line.text


def _save(declared: Declaration, groups: Groups, line: Line, log: Log) -> None:
    step, path = parse_count(groups.get("step")), groups.get("path")
    if declared.path:
        path = declared.path.format_map(groups | {"step": step, "path": (path or "").rstrip("/")})
    elif (
        not declared.format
        and not (log.trainer or log.finished)
        and (found := _PATH.search(line.body[:1000]))
    ):
        path = found[0]
        step = int(found[1]) if (found := _STEP.search(path.rpartition("/")[2])) else None
    if path and (folder := _TRAINERS_FOLDER.fullmatch(path)):
        path, step = folder[1] + folder[2], int(folder[3])
    if path:
        log.send(Saved(path, step, declared.means == "deletion"), line)
    done = declared.means == "saved" and not (log.trainer and declared.format)
    if declared.means != "deletion" and (done or not path):
        log.activity(line, Phase.SAVING, done=done)
    if (epoch := parse_count(groups.get("epoch"))) and epoch == log.config.epochs:
        log.finish(line)


def _failure_of(declared: Declaration, groups: Groups, line: Line, log: Log) -> Failure:
    flags, cause = declared.flags, declared.cause or cause_of(line.body)
    echo = "echo" in flags or (declared.cause is None and is_echo(line.body))
    code, signal = groups.get("code"), parse_count(groups.get("signal"))
    if code is not None:
        signal = -int(code) if int(code) < 0 else _SIGNAL_IN_CODE.get(int(code))
    if code is not None or signal is not None:
        cause, echo = _CAUSE_OF_SIGNAL.get(signal or 0, Cause.EXCEPTION), signal != 9
    if "*** STEP" in line.text and cause is Cause.CANCELLED and log.failed:
        cause, echo = Cause.EXCEPTION, True  # srun cancels a step itself once a task has failed.
    rank = parse_count(groups.get("rank"))
    origin = Origin(
        groups.get("host") or line.origin.host,
        line.origin.rank if rank is None else rank,
        parse_count(groups.get("pid")) or line.origin.pid,
    )
    return Failure(
        cause=cause,
        final="final" in flags,
        echo=echo,
        uncaught="uncaught" in flags,
        caught="caught" in flags,
        origin=origin,
    )


def _config(groups: Groups) -> RunConfig:
    """A group is named for a field of `RunConfig`, or else `key` and `value` give a setting."""
    if key := groups.get("key"):
        return config_from({key: groups["value"]})
    ends_at, precision = groups.get("ends_at") or "", groups.get("precision")
    return RunConfig(
        total_steps=parse_count(groups.get("total_steps") or groups.get("steps")) or None,
        epochs=parse_number(groups.get("epochs")),
        gpus=parse_count(groups.get("gpus")) or None,
        dataset=groups.get("dataset"),
        time_limit=duration((groups.get("time_limit") or "").encode()),
        ends_at=parse_number(ends_at) or Clock().read(ends_at),
        precision=("fp16" if precision == "fp16" else "bf16") if precision else None,
    )
