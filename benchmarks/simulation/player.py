"""Plays lines to a judge on a made-up clock, with the calls that the daemon makes."""

from dataclasses import dataclass

from benchmarks.simulation.healthy import Line, Recipe
from monitor.detectors.detector_set import DetectorSet
from monitor.detectors.tuning import Tuning
from monitor.model.alerts import Alert, ChangeType
from monitor.model.config import RunConfig
from monitor.model.events import Cause, Failure
from monitor.model.run import Attempt, Checkpoint, CheckpointStatus, RunState
from monitor.model.signals import (
    Began,
    CheckpointChanged,
    Failed,
    Fidelity,
    Live,
    Rows,
    Signal,
    Skip,
    Ticks,
)

CHECKPOINT_BYTES = 10**9


@dataclass
class Page:
    alert: Alert
    seconds: float
    readings: int


class Player:
    def __init__(self, recipe: Recipe, tuning: Tuning) -> None:
        precision = "fp16" if recipe.fp16 else None
        config = RunConfig(save_steps=recipe.save_every, precision=precision)
        self.run, self.detectors = RunState("simulated", config=config), DetectorSet(tuning)
        self.seconds, self.readings = 0.0, 0
        self.pages: list[Page] = []

    def play(self, line: Line) -> None:
        run = self.run
        if line.resumed:
            run.attempts.append(Attempt(len(run.attempts) + 1, resumed_from=run.attempt.step))
            self._send(Began(run.attempt.number))
        if line.error:
            run.attempt.failure = Failure(Cause.EXCEPTION, line="RuntimeError: simulated")
            self._send(Failed(run.attempt.failure, run.attempt.step))
        run.phase = line.phase
        gap = line.pause + line.seconds
        self._wait(gap, line)
        run.phase, run.seconds_per_step = None, line.seconds / line.steps
        run.attempt.step, run.attempt.trained = line.step, True
        self.readings += 1
        self._read(line, gap)
        self.detectors.moved(gap, run)
        self._look(Live(0.0, free_bytes=line.free_bytes))

    def _wait(self, gap: float, line: Line) -> None:
        began = self.seconds
        live = Live(0.0, failure_age=0.0 if line.error else None)
        if line.phase:
            self._look(live)
        patience = self.detectors.patience(live, self.run)
        if patience is not None and patience < gap:
            self.seconds = began + patience
            self._look(Live(patience, failure_age=patience if line.error else None))
        self.seconds = began + gap

    def _read(self, line: Line, gap: float) -> None:
        run, attempt = self.run, self.run.attempt.number
        for step, before, after in line.overflows:
            self._send(Skip(before, after, 1, step, attempt))
        signals: list[Signal] = [
            Ticks([line.step], [line.steps], [gap], line.phase),
            Rows({k: [v] for k, v in line.metrics.items()}, [line.step], Fidelity.COUNTED),
        ]
        if line.eval_loss is not None:
            metrics = {"eval_loss": [line.eval_loss]}
            signals.append(Rows(metrics, [line.step], Fidelity.COUNTED))
        self._send(*signals)
        if line.saved:
            status = CheckpointStatus.CORRUPT if line.cut_save else CheckpointStatus.WHOLE
            name = f"checkpoint-{line.step}"
            saved = Checkpoint(name, line.step, status, name, CHECKPOINT_BYTES, attempt=attempt)
            run.checkpoints[name] = saved
            self._send(CheckpointChanged(saved))

    def _send(self, *signals: Signal) -> None:
        self.detectors.observe(signals, self.run)

    def _look(self, live: Live) -> None:
        self.detectors.watch(live, self.run)
        for change in self.detectors.take_changes():
            if change.type is ChangeType.FIRING:
                self.pages.append(Page(change.alert, self.seconds, self.readings))
