"""DeepSpeed's engine, loss scalers and launcher, and DeepSpeed-Chat."""

import re

from msgspec import structs

from monitor.formats.numbers import NUMBER, parse_number
from monitor.formats.text.counter import Authority
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.mappings import numbers_of
from monitor.model.config import RunConfig
from monitor.model.events import Overflow, Phase
from monitor.model.files import Note
from monitor.model.values import EVAL_LOSS, LEARNING_RATE, LOSS, LOSS_SCALE

_OVERFLOW = re.compile(
    r"(?:OVERFLOW!|loss scale overflow!|Overflow detected\.) (?:Rank (?P<rank>\d+) )?Skipping step"
    rf"(?:\.? Attempted loss scale: (?P<before>{NUMBER})"
    rf"(?:, reducing to (?P<after>{NUMBER})|, but (?P<kept>hysteresis))?)?"
    r"(?!\.? Reducing loss scale)"
)
_RESCALED = re.compile(rf"(Reduc|Increas)ing dynamic loss scale from ({NUMBER}) to ({NUMBER})")
_ITERATION = re.compile(r"Grad overflow on iteration:? (\d{1,15})")
_KEPT = re.compile(rf"(?:Keeping dynamic loss scale at|Using static loss scale of:) ({NUMBER})")
_STEP = re.compile(r"\bstep=(\d{1,15}), skipped=(\d{1,15}), lr=")
_RATE = re.compile(rf"lr=\[?({NUMBER})")
_PIPELINE = re.compile(
    rf"steps: (\d{{1,15}}) loss: ({NUMBER}) (?:.{{0,200}} )?iter time \(s\): ([\d.]+)"
)
_SAVE = re.compile(r"Checkpoint (\S+) is (?:about to be saved|(ready) now)")
_SAVED = re.compile(r"Saving model checkpoint: (\S{1,1000}?global_step(\d{1,15}))/")
_PRECISION = re.compile(r"(fp16|bfloat16)_enabled \.+ True")
_CHAT_EVALUATION = re.compile(rf"ppl: ({NUMBER}), loss: ({NUMBER})$")
_CHAT_COPY = re.compile(r"Epoch: \d+, Step: \d+, Rank: [1-9]\d*, loss = ")
_SOURCE = re.compile(r"\[(?:config|timer|engine|torch_checkpoint_engine|fused_optimizer)\.py:\d")


class DeepSpeed(Format):
    name = "DeepSpeed"
    cues = (
        *("overflow", "loss scale", "skipped=", "iter time", "checkpoint", "exits successfully"),
        *("cmd = ", "_enabled ..", "deepspeed info", "ds_accelerator", "global_step="),
        *("ppl: ", ", rank: ", "deepspeedengine"),
    )

    rank: int | None = None
    skips_announced: bool = False
    """The wording that names the skip has been seen, so the others only repeat it."""
    overflowed_at: int | None = None
    kept_at: int | None = None
    """The last iteration that overflowed, and the last one counted for leaving the scale as is."""
    scale: float | None = None
    skipped: int | None = None
    engine_logs: bool = False

    def read(self, line: Line, log: Log) -> bool:
        body = line.body
        if found := _OVERFLOW.search(body):
            self._read_overflow(found, line, log)
        elif found := _RESCALED.search(body):
            self._read_rescale(found, line, log)
        elif found := _ITERATION.match(body):
            self.overflowed_at = int(found[1])
        elif found := _KEPT.match(body):
            self._read_kept(parse_number(found[1]), line, log)
        elif found := _STEP.search(body):
            self._read_step(int(found[1]), int(found[2]), line, log)
        elif found := _PIPELINE.match(body):
            loss = parse_number(found[2])
            if loss is not None and log.leads(self.name, Authority.LOOP):
                seconds = parse_number(found[3])
                log.take_step(line, int(found[1]), None, {LOSS: loss}, step_seconds=seconds)
        elif found := _CHAT_EVALUATION.match(body):
            log.note(line, numbers_of({"eval_ppl": found[1], EVAL_LOSS: found[2]}))
        else:
            return bool(_CHAT_COPY.match(body)) or self._read_news(line, log)
        return True

    def is_whole(self, text: str) -> bool:
        found = _OVERFLOW.search(text)
        if not found or not found["after"] or found.end() < len(text):
            return False
        same_spelling = ("." in found["before"]) == ("." in found["after"])
        before, after = parse_number(found["before"]), parse_number(found["after"])
        return same_spelling and text[-1] != "." and before == 2 * (after or -1)

    def notes(self, log: Log) -> list[Note]:
        hidden = self.name in log.formats and not (self.engine_logs or log.skips.seen)
        if not hidden or not log.moves or log.config.precision in ("bf16", "fp32"):
            return []
        return [
            Note(
                "overflows_hidden",
                "DeepSpeed's INFO lines are missing, so fp16 overflows cannot be seen.",
                'Set "log_level": "info" in the DeepSpeed config; before 0.17.6, --log_level info.',
            )
        ]

    def _read_overflow(self, found: re.Match[str], line: Line, log: Log) -> None:
        was_kept = self.kept_at is not None and self.kept_at == self.overflowed_at
        is_counted = was_kept and not self.skips_announced
        self.skips_announced = True
        if found["rank"] and self.rank is None:
            self.rank = int(found["rank"])
        if is_counted or (found["rank"] and int(found["rank"]) != self.rank):
            return
        before, after = parse_number(found["before"]), parse_number(found["after"])
        if found["kept"]:
            after = before
        elif line.unended and before is not None and after not in (before, before / 2, before // 2):
            after = None
        if after and "." not in found["before"] and line.text.endswith(".0"):
            # It reads the same as when it was taken before its `.0` had been written.
            line = structs.replace(line, text=line.text.removesuffix(".0"))
        log.overflow(line, before, after, single=bool(found["rank"]) or "[Rank 0]" in line.text)

    def _read_rescale(self, found: re.Match[str], line: Line, log: Log) -> None:
        before, after = parse_number(found[2]), parse_number(found[3])
        if found[1] == "Reduc":
            self.scale = after
            if not self.skips_announced and before != after:
                log.overflow(line, before, after)
        elif after is not None and after != self.scale:
            self.scale = after
            log.note(line, {LOSS_SCALE: after})

    def _read_kept(self, scale: float | None, line: Line, log: Log) -> None:
        """The unfused optimizer may give no other word of a skip, and gives it on every rank."""
        if not self.skips_announced and self.overflowed_at != self.kept_at:
            self.kept_at = self.overflowed_at
            log.overflow(line, scale, scale, single=True)

    def _read_step(self, step: int, skipped: int, line: Line, log: Log) -> None:
        self.engine_logs = True
        newly_skipped = 0 if self.skipped is None or not step else skipped - self.skipped
        self.skipped = skipped if step else None
        if step and log.bar.step_for(step, log) is None and log.leads(self.name, Authority.HINT):
            rate = _RATE.search(line.body)
            log.take_step(line, step, None, numbers_of({LEARNING_RATE: rate and rate[1]}))
        if newly_skipped > 0 and not log.skips.seen and "Megatron" not in log.formats:
            log.events.append(Overflow(count=newly_skipped, at=line.at, line=line.text))

    def _read_news(self, line: Line, log: Log) -> bool:
        body = line.body
        if found := _SAVE.search(body):
            log.activity(line, Phase.SAVING, done=bool(found[2]) and not log.trainer)
        elif found := _SAVED.search(body):
            folder, step = found[1], int(found[2])
            inside = re.search(r"^.*/checkpoint-(\d{1,15})(?=/)", folder)
            log.saved(line, *((inside[0], int(inside[1])) if inside else (folder, step)))
        elif re.match(r"Process \d+ exits successfully", body):
            if not log.failed:
                log.finish(line)
        elif body.startswith("cmd = ") and "deepspeed" in body:
            self.rank = None
            log.launch(line)
        elif found := _PRECISION.match(body):
            log.configure(line, RunConfig(precision="fp16" if found[1] == "fp16" else "bf16"))
        elif "DeepSpeed info" in body or body == "DeepSpeedEngine configuration:":
            self.engine_logs = True
            if log.failed:
                log.launch(line)
        elif _SOURCE.search(line.text) and LOSS not in body:
            self.engine_logs = True
        else:
            return body.startswith(("No Grad overflow", "Setting ds_accel"))
        return True
