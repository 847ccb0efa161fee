"""Series, summaries and rollups, held against a model that keeps every record in a list."""

import math
import random
from itertools import pairwise

import pytest
from msgspec.structs import replace

from monitor.model.columns import as_rows
from monitor.model.signals import Fidelity, Record
from monitor.model.values import json_number, log_time_text
from monitor.store.runs import queries, recall
from monitor.store.series import pyramid
from monitor.store.series.curves import series, sparklines
from tests.store.making import new_run, writing

NAMES = ("loss", "grad_norm", "reward", "rare")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that a few thousand records fill several levels, with many blocks in each."""
    monkeypatch.setattr(pyramid, "WINDOW", 12)
    monkeypatch.setattr(pyramid, "BLOCK_POINTS", 30)
    monkeypatch.setattr(pyramid, "_BLOCKS_AT_ONCE", 2)


def history(rng):
    """Stretches of training, with resumes, second copies, stepless readings and stray steps."""
    records, attempt, step = [], 1, 0
    for _ in range(rng.randint(2, 7)):
        if rng.random() < 0.5:
            attempt += rng.random() < 0.6
            step = rng.randint(-50, max(step, 0))
        fidelity = rng.choice(list(Fidelity))
        stride = rng.choice([1, 1, 1, 10, 0, -1])
        of_attempt = rng.choice([attempt, attempt, 1])
        stepless_share = rng.choice([0, 0, 0, 0.1, 1])
        broken_share = rng.choice([0, 0, 0.01, 0.5])
        for _ in range(rng.choice([1, 20, 200, 700])):
            step += stride
            metrics = {
                name: rng.choice([math.nan, math.inf, -math.inf])
                if rng.random() < broken_share
                else rng.gauss(0, 1)
                for name, share in zip(NAMES, (1, 0.9, 0.5, 0.02), strict=True)
                if rng.random() < share
            }
            stated = rng.randint(0, 3000) if rng.random() < 0.01 else step
            if rng.random() < stepless_share:
                stated = None
            at = rng.choice([None, rng.uniform(1e9, 2e9)])
            records.append(Record(metrics, stated, of_attempt, 1, fidelity, at))
    return records


def shown(records, name):
    """The records that a series shows: the best for each step in order, then the stepless."""
    having = [record for record in records if name in record.metrics]
    worst_first = sorted(having, key=lambda record: (record.attempt, record.fidelity))
    best = {record.step: record for record in worst_first if record.step is not None}
    return [best[step] for step in sorted(best)] + [r for r in having if r.step is None]


def points(records, name):
    return [(r.step, log_time_text(r.at), json_number(r.metrics[name])) for r in records]


def listed(view):
    return list(zip(view["steps"], view["times"], view["values"], strict=True))


def end_of(records, name, pick, end):
    """The end that was stored, or the step at that end if it has one."""
    having = [record for record in records if name in record.metrics]
    attempt = pick(record.attempt for record in having)
    own = [record for record in having if record.attempt == attempt]
    stepped = shown([record for record in own if record.step is not None], name)
    return own[end] if own[end].step is None else stepped[end]


def check_summary(found, records, name):
    visible = shown(records, name)
    if not visible:
        assert name not in found
        return
    first, last = end_of(records, name, min, 0), end_of(records, name, max, -1)
    assert found[name] == {
        "count": len(visible),
        "first": json_number(first.metrics[name]),
        "first_step": first.step,
        "last": json_number(last.metrics[name]),
        "last_step": last.step,
    }


def check_thinning(found, whole, limit):
    if len(whole) <= limit:
        assert found == whole
        return
    assert 0 < len(found) <= limit
    remaining = iter(whole)
    assert all(point in remaining for point in found)
    if limit >= 6:
        kept, values = [point[2] for point in found], [point[2] for point in whole]
        finite = [value for value in values if isinstance(value, float)]
        assert not finite or {min(finite), max(finite)} <= set(kept)
        assert (len(finite) < len(values)) == any(isinstance(value, str) for value in kept)


def check(database, run_id, records, rng):
    with database.read() as connection:
        summaries = queries.run(connection, run_id)["metrics"]
        for name in NAMES:
            check_summary(summaries, records, name)
            whole = points(shown(records, name), name)
            if not whole:
                assert series(connection, run_id, name) is None
                continue
            for limit in (1, 5, 6, 40, 300, len(whole)):
                found = series(connection, run_id, name, max_points=limit)
                check_thinning(listed(found), whole, limit)
            stepped = [point for point in whole if point[0] is not None]
            outline = listed(sparklines(connection, [run_id], name, 20)[run_id])
            check_thinning(outline, stepped or whole, 20)
            for _ in range(4 if stepped else 0):
                low, high = sorted(rng.choice(stepped)[0] + rng.randint(-2, 2) for _ in "ab")
                limit = rng.choice([6, 30, 200])
                found = series(
                    connection, run_id, name, from_step=low, to_step=high, max_points=limit
                )
                check_thinning(listed(found), [p for p in stepped if low <= p[0] <= high], limit)

        replayed = [r for batch in recall.records(connection, run_id, 1) for r in batch]
        first_attempt = [record for record in records if record.attempt == 1]
        for name in NAMES:
            assert [
                (r.step, json_number(r.metrics[name])) for r in replayed if name in r.metrics
            ] == [(step, value) for step, _, value in points(shown(first_attempt, name), name)]


def try_history(database, seed):
    rng = random.Random(seed)
    records = history(rng)
    run_id = new_run(database)
    cuts = rng.sample(range(len(records)), min(len(records), rng.choice([0, 5, 60])))
    for start, stop in pairwise([0, *sorted(cuts), len(records)]):
        with writing(database) as writer:
            writer.add_rows(run_id, list(as_rows(records[start:stop])))
    check(database, run_id, records, rng)

    counted = [r for r in records if r.attempt == 1 and r.fidelity == Fidelity.COUNTED]
    steps = {id(record): 5 * position for position, record in enumerate(counted)}
    corrected = iter(steps.values())
    with writing(database) as writer:
        changed = writer.recount(run_id, 1, lambda _: next(corrected))
    assert changed == any(record.step != steps[id(record)] for record in counted)
    if changed:
        records = [replace(record, step=steps.get(id(record), record.step)) for record in records]
        check(database, run_id, records, rng)


def test_any_history_in_any_batches_gives_what_the_model_gives(database, location):
    for seed in range(4 if location.startswith("postgresql") else 25):
        try_history(database, seed)
