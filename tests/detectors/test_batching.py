"""No cut of the signals, and no dump and restore between two cuts, changes what is told."""

import json
import random
from itertools import groupby
from math import inf, nan

from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.detectors.detector_set import DetectorSet
from monitor.model.events import Phase
from monitor.model.signals import Rows, Skip, Ticks
from monitor.model.values import dump_state
from tests.support.timeline import Timeline, noisy, ramp

ODD = [0.0, -1.0, 1e-320, 1e308, -1e308, nan, inf, -inf, 1.0, 4096.0]
NAMES = ["loss", "eval_loss", "grad_norm", "learning_rate", "loss_scale", "batch_size"]
NAMES += ["reward", "reward_std", "memory", "memory_percent", "epoch"]
RULE = {"name": "high", "metric": "loss", "above": 5, "readings": 2}


def steps(run, losses, seconds=10.0, **metrics):
    for loss in losses:
        run.ticks(1, seconds, steps=10)
        run.also(loss=loss, **metrics)


SCENES = [
    lambda run, rng: steps(run, noisy(2, rng.randrange(80), seed=rng.random())),
    lambda run, rng: steps(run, noisy(2, 60), seconds=50.0),
    lambda run, rng: steps(run, ramp(9, 2, rng.randrange(2, 9))),
    lambda run, rng: steps(run, ramp(2, 12, 50)),
    lambda run, rng: steps(run, [nan, 2.0] * rng.randrange(5) + [nan] * rng.randrange(9)),
    lambda run, rng: steps(run, [0.0] * 5, grad_norm=nan, learning_rate=0.0),
    lambda run, rng: steps(run, [2.0] * 3, loss_scale=2.0 ** rng.randrange(16)),
    lambda run, rng: run.evaluations(ramp(1, rng.uniform(0.5, 2), 5)),
    lambda run, rng: run.halve(2.0 ** rng.randrange(18), rng.randrange(14)),
    lambda run, rng: run.ticks(1, rng.choice([900, 9000]), pause=rng.choice([None, Phase.SAVING])),
    lambda run, rng: run.log(**{rng.choice(NAMES): rng.choice(ODD) for _ in range(4)}),
    lambda run, rng: run.send(Skip(rng.choice(ODD), rng.choice(ODD), 30, run.step, 1)),
    lambda run, rng: run.series("grad_norm", noisy(rng.choice([0, 1, 1, 900]), 30), loss=2.0),
    lambda run, rng: run.series("learning_rate", ramp(1e-4, rng.choice([1e-4, 1e-5]), 60)),
    lambda run, rng: run.series("reward", ramp(0, 1, 30) + noisy(rng.random(), 30)),
    lambda run, rng: run.series("memory", ramp(40, rng.choice([40, 70]), 60)),
    lambda run, rng: run.series("aux_loss", [1] * 9 + [nan] * rng.randrange(14), loss=2.0),
    lambda run, rng: run.fail(),
    lambda run, rng: run.relaunch(rng.choice([None, run.step // 2])),
]


def joined(signals):
    """The same signals in as few batches as may be, with a span's ticks ahead of its rows."""
    for is_batch, span in groupby(signals, lambda signal: isinstance(signal, Rows | Ticks)):
        if not is_batch:
            yield from span
            continue
        for _, group in groupby(sorted(span, key=lambda each: type(each) is Rows), shape):
            first, *_ = parts = list(group)
            if isinstance(first, Ticks):
                columns = zip(*((*t.step, *t.steps, *t.seconds) for t in parts), strict=True)
                yield Ticks(*columns, first.pause)
            else:
                metrics = {name: [r.metrics[name][0] for r in parts] for name in first.metrics}
                yield Rows(metrics, [rows.steps[0] for rows in parts], first.fidelity)


def shape(batch):
    return batch.pause if isinstance(batch, Ticks) else list(batch.metrics)


def told(timeline, sizes, *, restore):
    detectors, run, changes = DetectorSet(timeline.tuning), timeline.run, []
    signals = timeline.signals
    while signals:
        size = sizes()
        detectors.observe(list(joined(signals[:size])), run)
        changes += detectors.take_changes()
        signals = signals[size:]
        if restore:
            saved = json.loads(dump_state(detectors.dump()))
            detectors = DetectorSet(timeline.tuning, detectors.alerts, saved)
    detectors.conclude(run)
    return changes + detectors.take_changes()


@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.lists(st.integers(0, len(SCENES) - 1), min_size=3, max_size=20), st.integers(0, 999))
def test_cuts_and_restores_change_nothing(scenes, seed):
    rng, timeline = random.Random(seed), Timeline(tuning={"rules": [RULE]})
    for scene in scenes:
        SCENES[scene](timeline, rng)
    whole = told(timeline, lambda: len(timeline.signals), restore=False)
    assert told(timeline, lambda: 1, restore=False) == whole
    assert told(timeline, lambda: rng.randrange(1, 30), restore=True) == whole


def test_cuts_change_nothing_in_a_run_so_long_that_most_readings_are_passed_over():
    run, rng = Timeline(), random.Random(0)
    steps(run, noisy(2, 4500), seconds=3.0)
    steps(run, noisy(2, 100), seconds=20.0)
    steps(run, [*noisy(2, 70), 9.0, *noisy(2, 70), *ramp(2, 12, 200)], seconds=3.0)
    whole = told(run, lambda: len(run.signals), restore=False)
    assert {change.alert.kind for change in whole} == {"slowdown", "loss_spike", "divergence"}
    assert told(run, lambda: rng.randrange(1, 300), restore=True) == whole


def test_saved_state_stays_small_however_long_the_run():
    run, rng = Timeline(), random.Random(0)
    for _ in range(300):
        rng.choice(SCENES[:-2])(run, rng)
    assert len(run.alerts) > 10
    assert len(dump_state(run.detectors.dump())) < 30_000
