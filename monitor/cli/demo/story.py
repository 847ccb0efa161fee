"""What the demo's job prints and saves: a Trainer on DeepSpeed whose fp16 values blow up."""

import json
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

NAME = "demo-sft-7b"
STEP_SECONDS = 0.05
TOTAL_STEPS, WARMUP_STEPS, EPOCH_STEPS = 2000, 50, 1000
LOGGING_STEPS, EVAL_STEPS, SAVE_STEPS = 5, 50, 100
PEAK_RATE = 2e-4
FIRST_SCALE, GROWTH_STEPS = 2**18, 200
COLLAPSE_STEP, NAN_STEP, CRASH_STEP = 570, 805, 925
FIRST_ALERT_SECONDS = 30

_OVERFLOW_STEPS = {
    *(1, 2, 3),  # the search at start-up
    *(240, 460),  # the routine saw-tooth
    *range(COLLAPSE_STEP, 620, 7),
    *range(650, NAN_STEP, 30),
    NAN_STEP,
}
_CRASH = """\
[rank0]: Traceback (most recent call last):
[rank0]:   File "train.py", line 88, in <module>
[rank0]:     trainer.train()
[rank0]:   File "deepspeed/runtime/fp16/loss_scaler.py", line 175, in update_scale
[rank0]:     raise Exception(
[rank0]: Exception: Current loss scale already at minimum - cannot decrease scale anymore. \
Exiting run.
"""


@dataclass(frozen=True)
class Step:
    number: int
    printed: str
    saved_state: str | None = None
    """The `trainer_state.json` of the checkpoint that it saves."""


class Story:
    """The same run every time, whose clock begins at `start`."""

    def __init__(self, output: Path, start: datetime) -> None:
        self._output, self._start = output, start
        self._noise = random.Random(7)
        self._step, self._scale, self._last_overflow, self._skipped = 0, FIRST_SCALE, 0, 0
        self._history: list[dict[str, float]] = []

    def __iter__(self) -> Iterator[Step]:
        yield Step(0, self._opening() + self._bar())
        for step in range(1, CRASH_STEP):
            self._step = step
            printed = self._update_scale() + self._bar()
            if step % LOGGING_STEPS == 0:
                printed += self._log(self._training_metrics())
            if step % EVAL_STEPS == 0:
                printed += self._log({"eval_loss": round(self._true_loss() + 0.06, 4)})
            if step % SAVE_STEPS:
                yield Step(step, printed)
            else:
                saving = self._info(f"Saving model checkpoint to {self._output}/checkpoint-{step}")
                yield Step(step, printed + saving, self._trainer_state())
        exited = self._deepspeed("ERROR", "launch.py:325:sigkill_handler", "['python', 'train.py']")
        yield Step(CRASH_STEP, f"\n{_CRASH}{exited} exits with return code = 1\n")

    def _opening(self) -> str:
        arguments = {
            "eval_steps": EVAL_STEPS,
            "eval_strategy": "steps",
            "fp16": True,
            "learning_rate": PEAK_RATE,
            "logging_steps": LOGGING_STEPS,
            "lr_scheduler_type": "linear",
            "max_steps": TOTAL_STEPS,
            "output_dir": self._output,
            "save_steps": SAVE_STEPS,
            "save_strategy": "steps",
            "warmup_steps": WARMUP_STEPS,
        }
        dump = "".join(f"{key}={value},\n" for key, value in arguments.items())
        return (
            f"Training/evaluation parameters TrainingArguments(\n{dump})"
            + self._info("***** Running training *****").rstrip()
            + self._info(f"  Total optimization steps = {TOTAL_STEPS:,}")
        )

    def _update_scale(self) -> str:
        if self._step not in _OVERFLOW_STEPS:
            if (self._step - self._last_overflow) % GROWTH_STEPS == 0:
                self._scale *= 2  # ZeRO says nothing of this.
            return ""
        before, self._scale = self._scale, self._scale // 2
        self._last_overflow, self._skipped = self._step, self._skipped + 1
        text = (
            "[deepspeed] OVERFLOW! Rank 0 Skipping step. "
            f"Attempted loss scale: {before}, reducing to {self._scale}"
        )
        return f"\n{self._deepspeed('INFO', 'loss_scaler.py:183:update_scale', text)}\n"

    def _true_loss(self) -> float:
        return math.nan if self._step >= NAN_STEP else 1.05 + 1.5 * math.exp(-self._step / 220)

    def _training_metrics(self) -> dict[str, float]:
        # A skipped step does not advance the schedule.
        taken = self._step - self._skipped
        share = min(taken / WARMUP_STEPS, (TOTAL_STEPS - taken) / (TOTAL_STEPS - WARMUP_STEPS))
        blow_up = math.exp(max(0, self._step - COLLAPSE_STEP) / 40)
        norm = self._true_loss() * 0.6 * blow_up * self._noise.lognormvariate(0, 0.15)
        loss = self._true_loss() + self._noise.gauss(0, 0.03)
        return {
            "loss": 0.0 if math.isnan(loss) else round(loss, 4),  # as the Trainer hides a NaN
            "grad_norm": round(norm, 4),
            "learning_rate": PEAK_RATE * share,
        }

    def _log(self, metrics: dict[str, float]) -> str:
        metrics["epoch"] = round(self._step / EPOCH_STEPS, 3)
        self._history.append(metrics | {"step": self._step})
        return f"\r{' ' * 60}\r{metrics}\n{self._bar()}"

    def _bar(self) -> str:
        share = self._step / TOTAL_STEPS
        gone, left = (
            "{:02}:{:02}".format(*divmod(int(steps * STEP_SECONDS), 60))
            for steps in (self._step, TOTAL_STEPS - self._step)
        )
        pace = f"{left}, {1 / STEP_SECONDS:.2f}" if self._step else "?, ?"
        blocks = "█" * int(share * 10)
        return f"\r{share:4.0%}|{blocks:10}| {self._step}/{TOTAL_STEPS} [{gone}<{pace}it/s]"

    def _trainer_state(self) -> str:
        state = {
            "global_step": self._step,
            "log_history": self._history,
            "logging_steps": LOGGING_STEPS,
            "max_steps": TOTAL_STEPS,
            "save_steps": SAVE_STEPS,
        }
        return json.dumps(state, indent=2) + "\n"

    def _info(self, text: str) -> str:
        return f"\n[INFO|trainer.py:2519] {self._now()} >> {text}\n"

    def _deepspeed(self, level: str, place: str, text: str) -> str:
        return f"[{self._now()}] [{level}] [{place}] {text}"

    def _now(self) -> str:
        now = self._start + timedelta(seconds=self._step * STEP_SECONDS)
        return now.isoformat(" ", "milliseconds").replace(".", ",")
