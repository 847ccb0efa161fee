"""Plays lines to the detectors on a made-up clock, with the calls that the daemon makes."""

from dataclasses import dataclass

from benchmarks.simulation.healthy import Line, Relaunch
from benchmarks.simulation.recipe import Recipe
from monitor.detectors.detector_set import DetectorSet
from monitor.detectors.tuning import Tuning
from monitor.model.alerts import Alert, ChangeType
from monitor.model.config import RunConfig
from monitor.model.events import Cause, Failure, Phase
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
        # A loop that prints whole epochs counts its batches against their number.
        epoch_steps = recipe.epoch if recipe.prints_epoch and recipe.whole_epochs else None
        first = Attempt(1, total_steps=recipe.total, dataset="web", epoch_steps=epoch_steps)
        self.run = RunState("simulated", [first], config)
        self.detectors = DetectorSet(tuning)
        self.fidelity = Fidelity.PRINTED if recipe.rounds_rate else Fidelity.COUNTED
        self.seconds, self.readings = 0.0, 0
        self.pages: list[Page] = []
        self._evaluation: Rows | None = None

    def play(self, line: Line) -> None:
        run = self.run
        if line.relaunch:
            self._relaunch(line.relaunch)
        if line.error:
            self._fail(line.error, final=False)
        run.phase = line.phase
        gap = line.pause + line.seconds
        self._wait(gap, line)
        run.phase, run.seconds_per_step = None, line.seconds / line.steps
        run.attempt.step, run.attempt.trained = line.step, True
        self.readings += 1
        self._read(line, gap)
        self.detectors.moved(gap, run)
        self._look(Live(0.0, free_bytes=line.free_bytes, time_left=line.time_left))

    def conclude(self) -> None:
        self.detectors.conclude(self.run)
        self._take_pages()

    def _relaunch(self, relaunch: Relaunch) -> None:
        self._evaluation = None
        if relaunch.cause:
            self._fail(relaunch.cause, final=True)
        for loads_left in reversed(range(relaunch.failed_loads + 1)):
            old = self.run.attempt
            new = Attempt(old.number + 1, relaunch.resumed_from, total_steps=old.total_steps)
            new.dataset, new.epoch_steps = relaunch.dataset, old.epoch_steps
            self.run.attempts.append(new)
            self._send(Began(new.number))
            if loads_left:
                self._fail(Cause.EXCEPTION, final=True)
        self._look(Live(0.0))

    def _fail(self, cause: Cause, *, final: bool) -> None:
        attempt = self.run.attempt
        attempt.failure = Failure(cause, line="RuntimeError: simulated", final=final)
        self._send(Failed(attempt.failure, attempt.step))

    def _wait(self, gap: float, line: Line) -> None:
        """Looks whenever the detectors' patience runs out before the next line."""
        began, silence = self.seconds, 0.0
        while silence < gap:
            io_age = max(silence - line.pause, 0) if line.is_busy and silence else None
            live = Live(silence, failure_age=silence if line.error else None, io_age=io_age)
            self.seconds = began + silence
            if silence or line.phase:
                self._look(live)
            patience = self.detectors.patience(live, self.run)
            silence += gap if patience is None else max(patience, 0.05)
        self.seconds = began + gap

    def _read(self, line: Line, gap: float) -> None:
        run, attempt = self.run, self.run.attempt.number
        for step, before, after in line.overflows:
            self._send(Skip(before, after, 1, step, attempt))
        # An evaluation's result comes after its pause. Tracking then marks the tick that holds it.
        pause = Phase.EVALUATING if self._evaluation else line.phase
        if self._evaluation:
            self._send(self._evaluation)
        self._send(
            Ticks([line.step], [line.steps], [gap], pause),
            Rows({name: [v] for name, v in line.metrics.items()}, [line.step], self.fidelity),
        )
        self._evaluation = None
        if line.eval_loss is not None:
            self._evaluation = Rows({"eval_loss": [line.eval_loss]}, [line.step], self.fidelity)
        if line.saved:
            status = CheckpointStatus.CORRUPT if line.cut_save else CheckpointStatus.WHOLE
            name, nan_in = f"checkpoint-{line.step}", "a weight" if line.nan_weights else None
            run.checkpoints[name] = Checkpoint(
                name, line.step, status, name, CHECKPOINT_BYTES, attempt=attempt, nan_in=nan_in
            )
            self._send(CheckpointChanged(run.checkpoints[name]))

    def _send(self, *signals: Signal) -> None:
        self.detectors.observe(signals, self.run)

    def _look(self, live: Live) -> None:
        self.detectors.watch(live, self.run)
        self._take_pages()

    def _take_pages(self) -> None:
        for change in self.detectors.take_changes():
            if change.type is ChangeType.FIRING:
                self.pages.append(Page(change.alert, self.seconds, self.readings))
