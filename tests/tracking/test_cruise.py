"""The quick way through routine events leaves just what the ordinary way does."""

import copy
import random

import pytest

from monitor.model.files import FileKind
from monitor.model.run import RunState
from monitor.model.values import dump_state
from monitor.tracking import cruise
from monitor.tracking.readings import Placer
from monitor.tracking.state import TrackerState
from monitor.tracking.tracker import Tracker
from tests.support import logs
from tests.support.text_logs import read

STAMPED_START = "2026-03-01 10:00:00 INFO ***** Running training *****\n"
SAVE = "\n2026-03-01 10:02:00 INFO Saving model checkpoint to out/checkpoint-120\n"
FIRST_HALF, _, SECOND_HALF = logs.trainer_log(400, 400, every=4).partition(logs.bar(121, 400))
LOGS = {
    "trainer": logs.trainer_log(600, 600, every=5, eval_every=150),
    "every step": logs.trainer_log(200, 200, every=1, nan_from=150),
    "with a clock": STAMPED_START + FIRST_HALF + SAVE + SECOND_HALF,
    "resumed": logs.trainer_log(307, 700, every=5)
    + logs.TRACEBACK
    + logs.trainer_log(700, 700, every=5, first=251),
    "megatron": logs.megatron_log(1, 100, total=200)
    + logs.overflow_line(1024)
    + logs.megatron_log(101, 200, total=200),
    "rewound": logs.megatron_log(1, 150) + logs.megatron_log(80, 200, seed=1),
    "untimed": "".join(f"step {n}/900 loss {logs.loss_at(n):.4f}\n" for n in range(3, 600, 3)),
}


def outcome(events, monkeypatch, between_tries):
    monkeypatch.setattr(cruise, "BETWEEN_TRIES", between_tries)
    state, signals = TrackerState(RunState("job")), []
    tracker = Tracker(state, lambda batch: signals.append(repr(batch)))
    tracker.join(1, FileKind.LOG, "train")
    tracker.feed(1, copy.deepcopy(events), 1000.0, live=False)
    return repr(tracker.take()), signals, dump_state(state)


def with_mishaps(events, rng):
    """A few events lost, doubled or out of place, and the rest of the log not written yet."""
    events = events[: rng.randrange(len(events) // 2, len(events) + 1)]
    for _ in range(rng.randrange(6)):
        position = rng.randrange(len(events) // 4, len(events))
        stray = copy.deepcopy(events[position - rng.choice([0, 1, 2, 3, 20])])
        events[position : position + rng.randrange(3)] = [stray] * rng.randrange(2)
    return events


@pytest.mark.parametrize("name", LOGS)
def test_cruising_changes_nothing(name, monkeypatch):
    whole, rng = read(LOGS[name]), random.Random(name)
    for events in [whole, *(with_mishaps(whole, rng) for _ in range(12))]:
        ordinary = outcome(events, monkeypatch, len(events))
        assert outcome(events, monkeypatch, 1) == ordinary


@pytest.mark.parametrize("name", ["trainer", "with a clock", "megatron"])
def test_most_readings_of_a_routine_log_take_the_quick_way(name, monkeypatch):
    events, kept, keep = read(LOGS[name]), [], Placer.keep
    monkeypatch.setattr(Placer, "keep", lambda *given: kept.append(keep(*given)))
    outcome(events, monkeypatch, len(events))
    readings = len(kept)
    kept.clear()
    outcome(events, monkeypatch, 1)
    assert len(kept) < readings / 3
