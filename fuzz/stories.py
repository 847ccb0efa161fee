"""Turns bytes into the files of jobs that do odd things, in an odd order, with extreme values."""

import json
import math
from collections import defaultdict

from fuzz import samples
from tests.support import event_files, logs, text_logs
from tests.support.checkpoints import trainer_files

_COUNTS = (0, 1, 2, 10, 100, -1, 2**31, 10**15 - 1, 2**53, 2**63, 10**30)
_VALUES = (0.0, 1.0, -1.0, 50.0, 1e-9, 5e-324, 1e15, 1e200, 1e308, -1e308, math.inf, math.nan)
_DATES = ("0001-01-01", "0999-01-01", "1969-12-31", "2026-02-30", "2026-03-02", "9999-12-31")
_FOLDERS = ("", "a/", "a/logs/", "[b] *%/", "é\n\x1b[31m/", "\udcff/", "version_0/")
_LOGS = ("train.log", "slurm-7.out", "slurm-7.err", "slurm-8.out", ".log", "\udce9.log", "²." * 60)
_SETTINGS = (
    *("max_steps", "logging_steps", "save_steps", "eval_steps", "num_train_epochs"),
    *("learning_rate", "warmup_steps", "warmup_ratio", "save_total_limit", "min_loss_scale"),
)
_NEWS = (
    logs.TRACEBACK,
    "***** Running training *****\n",
    "  Total optimization steps = {total}\n",
    "  Continuing training from global step {step}\n",
    "Saving model checkpoint to out/checkpoint-{step}\n",
    "Deleting older checkpoint [out/checkpoint-{step}] due to args.save_total_limit\n",
    "[{date} 10:00:00] Validation loss: {loss}\n",
    "{{'train_runtime': {seconds}, 'train_loss': {loss}, 'epoch': {epoch}}}\n",
    "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT {date}T10:00:00 DUE TO TIME LIMIT ***\n",
)
_STEP_LINES = (
    "{{'loss': {loss}, 'grad_norm': {norm}, 'learning_rate': {rate}, 'epoch': {epoch}}}\n",
    "{{'eval_loss': {loss}, 'eval_runtime': {seconds}, 'epoch': {epoch}}}\n",
    "\r 10%|#   | {step}/{total} [{minutes}:00<00:10,  1.00it/s]",
    "\r 10%|#   | {step}/{total} [{minutes}:00<00:10,  1.00it/s]" + text_logs.WIPE
    + "{{'loss': {loss}, 'learning_rate': {rate}, 'epoch': {epoch}}}\n",
    " [{date} {time}] iteration {step}/ {total} | elapsed time per iteration (s): {seconds} |"
    " learning rate: {rate} | lm loss: {loss} | loss scale: {scale} | grad norm: {norm} |\n",
    "{date} {time} Epoch [{epoch}/9] Step [{step}/{total}] loss: {loss} lr: {rate}\n",
    "\rEpoch {total}:  10%|#   | 1/{step} [{minutes}:00<00:10,  1.00it/s, loss={loss}, v_num=0]",
    "step {step}: train loss {loss}, val loss {loss}\n",
    '{{"step": {step}, "loss": "{loss}", "epoch": "{epoch}", "timestamp": "{seconds}"}}\n',
    "[{date} {time}] [INFO] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: {scale},"
    " reducing to {norm}\n",
)  # fmt: skip


class Story:
    def __init__(self, data):
        self._choices = list(reversed(data))
        self.files = defaultdict(bytes)
        self._folder, self._log, self._stride = "", "train.log", 1
        self._counts = {"step": 0, "total": 1000, "clock": 0}
        self._values = {"loss": 2.0, "norm": 0.5, "rate": 1e-4, "seconds": 1.0, "scale": 1024.0}
        self._values["epoch"] = 0.0
        self._date = "2026-03-01"
        acts = (self._train, self._train, self._train, self._twist, self._twist, self._twist)
        acts += (self._announce, self._move, self._save, self._configure, self._chart, self._quote)
        while self._choices:
            self._pick(acts)()

    def _pick(self, options):
        return options[(self._choices.pop() if self._choices else 0) % len(options)]

    def _write(self, name, content):
        data = content if isinstance(content, bytes) else content.encode()
        self.files[self._folder + name] += data

    def _now(self):
        minutes, second = divmod(self._counts["clock"], 60)
        time = f"{minutes // 60 % 24:02}:{minutes % 60:02}:{second:02}"
        elapsed = f"{minutes // 60}:{minutes % 60:02}"
        return self._counts | self._values | {"date": self._date, "time": time, "minutes": elapsed}

    def _steps(self):
        for _ in range(self._pick((1, 2, 5, 12, 40))):
            self._counts["step"] += self._stride
            self._counts["clock"] += 20
            self._values["epoch"] += 0.01
            now = self._now()
            yield now | {"loss": now["loss"] * (1 + now["step"] % 3 / 100)}

    def _train(self):
        line = self._pick(_STEP_LINES)
        self._write(self._log, "".join(line.format_map(now) for now in self._steps()))

    def _twist(self):
        name = self._pick([*self._counts, *self._values, "loss", "step", "date", "stride"])
        if name == "date":
            self._date = self._pick(_DATES)
        elif name == "stride":
            self._stride = self._pick(_COUNTS)
        elif name in self._counts:
            self._counts[name] = self._pick(_COUNTS)
        else:
            self._values[name] = self._pick(_VALUES)

    def _announce(self):
        self._write(self._log, self._pick(_NEWS).format_map(self._now()))

    def _quote(self):
        self._write(self._log, self._pick(samples.LOGS))

    def _move(self):
        self._folder, self._log = self._pick(_FOLDERS), self._pick(_LOGS)

    def _some_settings(self):
        return {self._pick(_SETTINGS): self._pick(_COUNTS + _VALUES) for _ in range(2)}

    def _save(self):
        step = self._counts["step"]
        history = [
            {key: now[key] for key in ("step", "loss", "epoch")} | {"learning_rate": now["rate"]}
            for now in self._steps()
        ]
        state = {"global_step": step, "log_history": history} | self._some_settings()
        files = trainer_files(step) | {"trainer_state.json": json.dumps(state).encode()}
        for name in list(files)[self._pick((0, 0, 3, 6)) :]:
            self.files[f"{self._folder}checkpoint-{step}/{name}"] = files[name]

    def _configure(self):
        settings = {"learning_rate": 1e-4, "max_steps": 1000, "logging_steps": 1, "save_steps": 10}
        settings["lr_scheduler_type"] = self._pick(("linear", "cosine", "constant"))
        self.files[f"{self._folder}args.json"] = json.dumps(
            settings | self._some_settings()
        ).encode()

    def _chart(self):
        as_table, time = self._pick((True, False)), self._pick(_VALUES)
        name = "metrics.csv" if as_table else "events.out.tfevents.1.node"
        if self._folder + name not in self.files:
            self._write(name, "step,epoch,loss,time\n" if as_table else event_files.VERSION)
        for now in self._steps():
            loss = math.inf if abs(now["loss"]) > 1e38 else now["loss"]
            row = "{step},{epoch},{loss},{seconds}\n".format_map(now)
            self._write(
                name, row if as_table else event_files.scalar("loss", loss, now["step"], time)
            )
