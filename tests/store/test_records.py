"""Records as rows for plain SQL, and the series made from them."""

import json
import math
from pathlib import Path

import pytest
from sqlalchemy import text

from monitor.model.columns import as_rows
from monitor.model.signals import Fidelity, Record
from monitor.store.runs import queries, recall
from monitor.store.series import metrics
from monitor.store.series.curves import series, sparklines
from monitor.store.series.points import RANKS_PER_ATTEMPT
from tests.store.making import ask, new_run, record, writing


def stored(database, records, batch=900):
    run_id = new_run(database)
    with writing(database) as writer:
        for start in range(0, len(records), batch):
            writer.add_rows(run_id, list(as_rows(records[start : start + batch])))
    return run_id


def recalled(database, run_id, attempt=1):
    with database.read() as connection:
        return [each for batch in recall.records(connection, run_id, attempt) for each in batch]


@pytest.mark.parametrize("count", [1, 70])
@pytest.mark.parametrize("width", [0, 80])
def test_plain_sql_sees_finite_numbers_and_a_mark_for_the_rest(database, count, width):
    others = {f"värde [{number}],": number / 7 - 1 for number in range(width)}
    values = others | {
        "loss": math.nan,
        "grad_norm": -math.inf,
        "epoch": 0.5,
        "kl": math.inf,
        'a"%s\\': 1e-7,
    }
    records = [Record(values, step, 1, 9, Fidelity.EXACT, 1.5, 0.25, 3) for step in range(count)]
    run_id = stored(database, records)
    with database.read() as connection:
        row = connection.execute(text("SELECT * FROM records WHERE step = 0")).one()
    assert (row.loss, row.grad_norm, row.epoch, row.step_seconds) == (None, None, 0.5, 0.25)
    assert json.loads(row.extra) == others | {"kl": None, 'a"%s\\': 1e-7}
    assert json.loads(row.non_finite) == {"loss": "nan", "grad_norm": "-inf", "kl": "inf"}

    back = recalled(database, run_id)[0]
    assert math.isnan(back.metrics.pop("loss"))
    finite_or_infinite = {name: value for name, value in values.items() if name != "loss"}
    assert back == Record(finite_or_infinite, 0, 1, 9, Fidelity.EXACT, 1.5, 0.25, 3)


def test_wide_rows_keep_their_own_names_when_their_run_is_merged(database):
    layouts = [{f"{stem}{n}": n + 0.5 for n in range(20)} for stem in ("actor/", "critic/")]
    absorbed = stored(database, [record(step, **layouts[step % 2]) for step in range(4)])
    survivor = new_run(database)
    with writing(database) as writer:
        writer.merge_runs(absorbed, survivor)
    assert [each.metrics for each in recalled(database, survivor)] == layouts * 2
    with database.read() as connection:
        extras = connection.scalars(text("SELECT extra FROM records ORDER BY step"))
        assert list(map(json.loads, extras)) == layouts * 2
        assert connection.scalar(text("SELECT count(*) FROM record_names")) == 2


@pytest.mark.parametrize("odd", [2.5, 0.1 + 0.2, 1e-9, 1e300, -math.inf])
def test_values_with_few_decimals_come_back_exactly(database, odd):
    losses = [round(3 - step / 7, 3) for step in range(50)] + [odd]
    run_id = stored(database, [record(step, loss=loss) for step, loss in enumerate(losses)])
    assert list(map(float, ask(database, series, run_id, "loss")["values"])) == losses


def test_a_stated_step_beats_a_counted_one_and_a_newer_attempt_beats_both(database):
    run_id = stored(
        database,
        [
            record(10, fidelity=Fidelity.EXACT, at=5.0, loss=1.2345),
            record(10, fidelity=Fidelity.COUNTED, loss=1.23, epoch=0.1),
            record(20, fidelity=Fidelity.EXACT, loss=9.0),
            record(30, fidelity=Fidelity.EXACT, loss=math.nan),
            record(20, attempt=2, fidelity=Fidelity.COUNTED, loss=1.1),
        ],
    )
    assert ask(database, series, run_id, "loss") == {
        "steps": [10, 20, 30],
        "times": ["1970-01-01T00:00:05", None, None],
        "values": [1.2345, 1.1, "nan"],
    }
    summary = ask(database, queries.run, run_id)["metrics"]["loss"]
    assert summary == {"count": 3, "first": 1.2345, "first_step": 10, "last": 1.1, "last_step": 20}
    assert [each.metrics for each in recalled(database, run_id, None)[:2]] == [
        {"loss": 1.2345, "epoch": 0.1},
        {"loss": 1.1},
    ]


def test_large_steps_are_kept_and_absurd_ones_become_unknown(database):
    records = [record(2**53, loss=1.0), record(10**30, at=math.nan, loss=2.0)]
    run_id = stored(database, records)
    assert ask(database, series, run_id, "loss")["steps"] == [2**53, None]
    assert ask(database, series, run_id, "loss", from_step=-(10**30))["steps"] == [2**53]
    assert ask(database, series, run_id, "loss", from_step=10**30)["steps"] == []


def test_step_lengths_are_a_series_but_no_logged_metric(database):
    lengths = [Record({}, step, 1, 1, Fidelity.PRINTED, step_seconds=step / 2) for step in (1, 2)]
    run_id = stored(database, lengths)
    assert ask(database, series, run_id, "seconds_per_step")["values"] == [0.5, 1.0]
    assert ask(database, series, run_id, "") is None
    assert ask(database, queries.run, run_id)["metrics"] == {}
    assert recalled(database, run_id) == lengths


@pytest.mark.parametrize("batch", [1, 900])
def test_names_past_the_limit_are_counted_and_common_ones_always_kept(database, monkeypatch, batch):
    monkeypatch.setattr(metrics, "MAX_METRICS", 20)
    records = [record(0, **{"x" * 251: 1.0})]
    records += [record(step, **{f"reward_{step}": 1.0}) for step in range(1, 26)]
    records.append(record(26, loss=1.0, reward_1=2.0, reward_25=2.0))
    run_id = stored(database, records, batch)
    view = ask(database, queries.run, run_id)
    assert set(view["metrics"]) == {"loss", *(f"reward_{step}" for step in range(1, 21))}
    [note] = view["notes"]
    assert note["code"] == "too_many_metrics"
    assert "skipped: 7." in note["text"]
    assert recalled(database, run_id)[-1].metrics == {"loss": 1.0, "reward_1": 2.0}


def test_thinning_a_long_run_keeps_every_spike_dip_and_nan(database):
    odd = {step: 50.0 + step for step in range(333, 40_000, 1999)}
    odd |= {step + 500: -float(step) for step in odd} | {step + 900: math.nan for step in odd}
    records = [
        record(step, loss=odd.get(step, 2 + math.sin(step)), lr=1.0) for step in range(40_000)
    ]
    for step in range(0, 40_000, 400):
        records[step].metrics["accuracy"] = step / 40_000
    run_id = stored(database, records)

    found = ask(database, series, run_id, "loss")
    assert 1000 <= len(found["steps"]) <= 2000
    assert {0, 39_999, *odd} <= set(found["steps"])
    assert found["values"].count("nan") == 20
    zoomed = ask(database, series, run_id, "loss", from_step=20_000, to_step=21_999)
    assert zoomed["steps"] == list(range(20_000, 22_000))
    assert set(ask(database, series, run_id, "lr")["values"]) == {1.0}
    assert ask(database, series, run_id, "accuracy")["steps"] == list(range(0, 40_000, 400))


def test_readings_with_no_step_are_thinned_in_their_order(database):
    run_id = stored(database, [record(None, at=float(i), loss_scale=-i) for i in range(9000)])
    found = ask(database, series, run_id, "loss_scale", max_points=100)
    assert set(found["steps"]) == {None}
    assert 50 <= len(found["values"]) <= 100
    assert found["values"] == sorted({0, *found["values"], -8999}, reverse=True)


def test_sparklines_span_each_run_that_has_the_metric(database):
    ids = [
        stored(database, [record(step, loss=1 / (step + 1)) for step in range(length)])
        for length in (0, 3, 640, 20_000)
    ]
    lines = ask(database, sparklines, ids, "loss", 30)
    assert [(line["steps"][0], line["steps"][-1]) for line in lines.values()] == [
        (0, 2),
        (0, 639),
        (0, 19_999),
    ]
    assert all(15 <= len(lines[run_id]["steps"]) <= 30 for run_id in ids[2:])


def test_the_query_in_the_manual_gives_the_series(database):
    manual = (Path(__file__).parents[2] / "docs" / "database.md").read_text()
    query = manual.split("```sql")[1].split("```")[0]
    first = [record(step, fidelity=Fidelity.EXACT, loss=2.0) for step in (1, 2, 3)]
    stored(database, [*first, record(1, loss=9.0), record(2, 2, loss=1.0), record(3, loss=9.0)])
    stored(database, [record(4, loss=1.0)])
    shown = ask(database, series, 1, "loss")
    with database.read() as connection:
        rows = connection.execute(text(query)).all()
    assert rows == list(zip(shown["steps"], shown["values"], strict=True))


def test_every_fidelity_fits_in_a_rank():
    assert max(Fidelity) < RANKS_PER_ATTEMPT
