"""No cut of the signals, and no dump and restore between two cuts, changes what is told."""

import random
from math import inf, nan

from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.detectors.detector_set import DetectorSet
from monitor.model.events import Phase
from monitor.model.run import RunState
from monitor.model.signals import Skip
from tests.support.timeline import Timeline, noisy, ramp

ODD = [0.0, -1.0, 1e-320, 1e308, -1e308, nan, inf, -inf, 1.0, 4096.0]
NAMES = ["loss", "eval_loss", "grad_norm", "learning_rate", "loss_scale", "batch_size"]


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
    lambda run, rng: run.also(reward=1.0),
    lambda run, rng: run.fail(),
    lambda run, rng: run.relaunch(),
]


def told(timeline, sizes, *, restore):
    detectors, run, changes = DetectorSet(timeline.tuning), RunState("job"), []
    signals = timeline.signals
    while signals:
        size = sizes()
        detectors.observe(signals[:size], run)
        changes += detectors.take_changes()
        signals = signals[size:]
        if restore:
            detectors = DetectorSet(timeline.tuning, detectors.alerts, detectors.dump())
    detectors.conclude(run)
    return changes + detectors.take_changes()


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.integers(0, len(SCENES) - 1), min_size=3, max_size=20), st.integers(0, 999))
def test_cuts_and_restores_change_nothing(scenes, seed):
    rng, timeline = random.Random(seed), Timeline()
    for scene in scenes:
        SCENES[scene](timeline, rng)
    whole = told(timeline, lambda: len(timeline.signals), restore=False)
    assert told(timeline, lambda: 1, restore=False) == whole
    assert told(timeline, lambda: rng.randrange(1, 30), restore=True) == whole


def test_saved_state_stays_small_however_long_the_run():
    run, rng = Timeline(), random.Random(0)
    for _ in range(300):
        rng.choice(SCENES[:12])(run, rng)
    assert len(run.alerts) > 10
    assert len(run.detectors.dump()) < 8000
