"""A run's signals, told to the detectors one by one as a test spells them out."""

import random

from msgspec import structs

from monitor.detectors.detector_set import DetectorSet
from monitor.detectors.tuning import Tuning
from monitor.model.config import RunConfig
from monitor.model.events import Cause, Failure
from monitor.model.run import Attempt, Checkpoint, CheckpointStatus, RunState
from monitor.model.signals import (
    Began,
    CheckpointChanged,
    Failed,
    Fidelity,
    Finished,
    Live,
    Rows,
    Skip,
    Ticks,
)


def noisy(level, count, spread=0.02, seed=0):
    rng = random.Random(seed)
    return [level * rng.lognormvariate(0, spread) for _ in range(count)]


def ramp(first, last, count):
    return [first + (last - first) * index / (count - 1) for index in range(count)]


class Timeline:
    def __init__(self, *, every=10, step=0, tuning=None, **config):
        self.tuning = Tuning.model_validate(tuning or {})
        self.detectors = DetectorSet(self.tuning)
        self.run = RunState("job", config=RunConfig(**config))
        self.every, self.step = every, step
        self.signals, self.fidelity = [], Fidelity.COUNTED

    @property
    def alerts(self):
        return list(self.detectors.alerts)

    @property
    def kinds(self):
        return [alert.kind for alert in self.alerts]

    @property
    def alert(self):
        (only,) = self.alerts
        return only

    @property
    def last_good(self):
        checkpoint = self.detectors.last_good_checkpoint(self.run)
        return checkpoint and checkpoint.name

    def sent(self):
        """The changes since the last call that a person would be told of."""
        changes = [change for change in self.detectors.take_changes() if not change.alert.quiet]
        told = [(change.type.removeprefix("alert."), change.alert.kind) for change in changes]
        return [change for change in told if change[0] != "revised"]

    def send(self, *signals):
        self.signals += signals
        self.detectors.observe(signals, self.run)

    def advance(self, steps):
        self.step += steps
        self.run.attempt.step, self.run.attempt.trained = self.step, True

    def also(self, line="", **metrics):
        """More metrics at the same step."""
        columns = {name: [float(value)] for name, value in metrics.items()}
        self.send(Rows(columns, [self.step], self.fidelity, lines=[line]))

    def log(self, line="", **metrics):
        self.advance(self.every)
        self.also(line, **metrics)

    def losses(self, values, **metrics):
        for value in values:
            self.log(loss=value, **metrics)

    def series(self, name, values, **metrics):
        for value in values:
            self.log(**{name: value}, **metrics)

    def evaluations(self, values):
        for value in values:
            self.log(eval_loss=value)

    def ticks(self, count, seconds, *, steps=1, pause=None, at=None, live=False):
        for _ in range(count):
            self.advance(steps)
            self.send(Ticks([self.step], [steps], [seconds], pause, [at]))
            if live:
                self.run.phase = None
                self.detectors.moved(seconds, self.run)
                self.watch(0)

    def halve(self, scale, times, *, gap=1):
        for _ in range(times):
            self.advance(gap)
            self.send(Skip(scale, scale / 2, 1, self.step, self.run.attempt.number))
            scale /= 2

    def save(self, name=None, status=CheckpointStatus.WHOLE, **fields):
        name = name or f"checkpoint-{self.step}"
        fields = {"step": self.step, "path": name, "attempt": self.run.attempt.number} | fields
        self._change(Checkpoint(name, status=status, **fields))

    def change(self, name, **fields):
        self._change(structs.replace(self.run.checkpoints[name], **fields))

    def fail(self, cause=Cause.EXCEPTION, line="ValueError: bad batch", **fields):
        self.run.attempt.failure = Failure(cause, line=line, **fields)
        self.send(Failed(self.run.attempt.failure, self.run.attempt.step))
        if self.run.attempt.failure.final:
            self.watch(0, failure_age=0)

    def relaunch(self, resumed_from=None, **fields):
        self.run.attempts.append(Attempt(len(self.run.attempts) + 1, resumed_from, **fields))
        self.step = resumed_from or 0
        self.send(Began(self.run.attempt.number))

    def finish(self):
        self.run.attempt.finished = True
        self.send(Finished())

    def watch(self, silence, **live):
        self.detectors.watch(Live(silence, **live), self.run)

    def patience(self, silence=0, **live):
        return self.detectors.patience(Live(silence, **live), self.run)

    def conclude(self):
        self.detectors.conclude(self.run)

    def _change(self, checkpoint):
        self.run.checkpoints[checkpoint.name] = checkpoint
        self.send(CheckpointChanged(checkpoint))
