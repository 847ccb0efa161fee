"""From the counters that a log prints to the run's steps."""

import math
import random

import pytest
from msgspec import convert, structs, to_builtins

from monitor.model.config import RunConfig
from monitor.model.events import (
    Batch,
    Cause,
    Configured,
    Failure,
    Launch,
    Progress,
    Renaming,
    Retraction,
    Unit,
)
from monitor.model.run import Attempt
from tests.support.feeding import fed, rows
from tests.support.logs import loss_at, loss_dict

CRASH = Failure(Cause.EXCEPTION, line="ValueError: bad batch")


def epochs(numbers, counters, length, *, shown=True, first=1, **fields):
    return [
        rows(
            counters,
            [(epoch - first) * length + counter for counter in counters],
            epoch=epoch if shown else None,
            **fields,
        )
        for epoch in numbers
    ]


def outcome(run):
    return run["state"], run["attempt"], run["step"], run["total_steps"]


def alerts(run):
    return [(alert["kind"], alert["state"], alert["step"]) for alert in run["alerts"]]


def curve(steps):
    return {step: loss_at(step) for step in steps}


def nan_at(step, **fields):
    return rows([step], metrics={"loss": [math.nan]}, **fields)


TENS = range(10, 101, 10)


@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize("size", [100, None])
@pytest.mark.parametrize("counters", [TENS, range(0, 100, 10), range(100)])
def test_a_counter_that_starts_again_with_each_epoch_adds_up(shown, size, counters):
    run = fed(epochs([1, 2, 3], counters, 100, shown=shown, size=size)[:-1])
    assert run["loss"] == curve(epoch * 100 + n for epoch in (0, 1) for n in counters)
    assert (run["state"], run["attempt"], run["total_steps"]) == ("unfinished", 1, None)


def test_a_counter_that_runs_on_through_the_epochs_is_the_step():
    log = [rows(range(e * 50 + 10, e * 50 + 51, 10), epoch=e + 1, size=150) for e in range(3)]
    assert outcome(fed(log)) == ("finished", 1, 150, 150)


def test_the_end_of_the_first_epoch_is_not_the_finish():
    run = fed([rows(range(100, 1001, 100), epoch=1, size=1000)])
    assert outcome(run) == ("unfinished", 1, 1000, None)


@pytest.mark.parametrize(
    "config", [RunConfig(max_steps=100), RunConfig(epochs=1)], ids=["steps", "epochs"]
)
def test_settings_can_show_that_one_epoch_is_all(config):
    run = fed([Configured(config), rows(TENS, epoch=1, size=100)])
    assert outcome(run) == ("finished", 1, 100, 100)


@pytest.mark.parametrize("first", [0, 1])
def test_the_last_batch_of_the_last_epoch_finishes(first):
    log = epochs(range(first, first + 3), TENS, 100, first=first, size=100, planned_epochs=3)
    assert outcome(fed(log[:-1])) == ("unfinished", 1, 200, 300)
    assert outcome(fed(log)) == ("finished", 1, 300, 300)


def test_a_loop_from_zero_finishes_one_short_of_its_total():
    assert outcome(fed([rows(range(99), size=100)]))[0] == "unfinished"
    assert outcome(fed([rows(range(100), size=100)])) == ("finished", 1, 99, 100)
    run = fed([rows(range(101), size=100)])
    assert [event.kind for event in run["events"]] == ["finish"]


def test_the_last_epochs_summary_finishes_a_run_whose_last_batches_are_not_logged():
    def score(epoch):
        return rows(None, [epoch], name="eval_loss", epoch=epoch, planned_epochs=2, leads=False)

    first, second = epochs([1, 2], TENS, 104, size=104, planned_epochs=2)
    assert outcome(fed([first, score(1), second.part(0, 5), score(2)]))[0] == "unfinished"
    run = fed([first, score(1), second, score(2)])
    assert (outcome(run), list(run["eval_loss"])) == (("finished", 1, 204, 208), [100, 204])


def test_a_resume_in_a_late_epoch_goes_on_from_its_step():
    before = epochs([1, 2, 3], TENS, 100, size=100)
    run = fed([*before, CRASH, Launch(), *epochs([3, 4], TENS, 100, size=100)])
    assert (outcome(run), run["loss"]) == (("unfinished", 2, 400, None), curve(range(10, 401, 10)))


def test_a_log_that_opens_in_a_late_epoch_is_moved_there_once_its_counter_starts_again():
    run = fed(epochs([16, 17], TENS, 100, size=100))
    assert (run["step"], run["loss"]) == (1700, curve(range(1510, 1701, 10)))


@pytest.mark.parametrize("shown_from", [1, 30])
def test_a_bar_over_the_epochs_is_not_added_up(shown_from):
    bars = [
        Progress(n, 30, n, unit=Unit.BATCH, epoch=n) if n >= shown_from else Progress(n, 30, n)
        for n in range(1, 31)
    ]
    assert outcome(fed(bars)) == ("finished", 1, 30, 30)


def test_launches_of_other_lengths_are_no_epochs():
    flat = [rows(range(n), [500 + 7 * step % 9 for step in range(n)]) for n in (40, 25, 60, 18)]
    flat[0].metrics["loss"][0] = 9.0
    run = fed(flat)
    assert (run["attempt"], run["step"]) == (3, 17)


def test_a_nan_evaluation_alerts_though_its_step_has_had_a_finite_one():
    broken = rows([100], metrics={"eval_loss": [math.nan]}, template=3, leads=False)
    run = fed([rows(range(1, 101)), rows([100], name="eval_loss", template=2, leads=False), broken])
    assert alerts(run) == [("nan", "firing", 100)]


def test_a_bar_for_each_epoch_adds_up():
    bars = [
        Progress(n, 50, n, unit=Unit.BATCH, epoch=epoch, planned_epochs=4, first_epoch=0)
        for epoch in range(3)
        for n in range(0, 51, 10)
    ]
    assert outcome(fed(bars)) == ("unfinished", 1, 150, 200)


@pytest.mark.parametrize("size", [None, 300])
def test_a_second_training_in_one_file_is_not_judged_against_the_first(size):
    run = fed([rows(range(1, 301), size=size), rows(range(1, 201), size=size)])
    assert (run["attempt"], run["step"], alerts(run)) == (2, 200, [])


def test_epoch_summaries_that_start_again_are_a_second_training():
    training = [rows(None, [10 * e], epoch=e, planned_epochs=40) for e in range(1, 41)]
    run = fed(training + training)
    assert (run["state"], run["attempt"], alerts(run)) == ("finished", 2, [])


def test_rounded_counters_lose_no_reading():
    exact = range(9900, 10500, 20)
    late = [round(step, -2) for step in exact[5:]]
    run = fed([rows(exact[:5]), rows(late, exact[5:], rounded_to=100)])
    assert run["loss"] == curve(exact)


STRAYS = {
    "ahead": rows([4000], [1]),
    "ahead, in other words": rows([4000], [1], template=2),
    "a little ahead, in other words": rows([108], [1], template=2),
    "twice": rows([4000, 4000], [1, 1], template=2),
    "behind, in other words": rows([3], template=2),
    "beside": rows([4000], [1], template=2, leads=False),
    "with no loss": rows([4000], name="accuracy", template=2),
}


@pytest.mark.parametrize("stray", STRAYS)
def test_a_stray_line_changes_nothing(stray):
    run = fed([rows(range(1, 101)), STRAYS[stray], rows(range(101, 151)), nan_at(151)])
    assert (run["attempt"], run["step"], alerts(run)) == (1, 151, [("nan", "firing", 151)])
    assert run["loss"] == curve(range(1, 151)) | {151: "nan"}


def test_a_stray_first_line_begins_no_attempt():
    run = fed([rows([4000], [1], template=2), rows(range(1, 51))])
    assert (run["attempt"], run["step"], run["loss"]) == (1, 50, curve(range(1, 51)))


def test_a_stray_last_line_is_not_the_runs_step():
    assert fed([rows(range(1, 101)), rows([4000], template=2)])["step"] == 100


def test_a_stray_second_line_does_not_freeze_the_run():
    run = fed([rows([1, 4000, *range(2, 151)]), nan_at(151)])
    assert (run["step"], alerts(run)) == (151, [("nan", "firing", 151)])


def test_a_resume_that_nothing_announces_is_no_new_epoch():
    run = fed([rows(range(10, 901, 10)), rows(range(410, 601, 10))])
    assert outcome(run) == ("unfinished", 2, 600, None)


def test_a_table_of_strays_does_not_blind_the_detectors():
    table = rows([1000, 2000, 3000, 4000], template=2)
    run = fed([rows(range(1, 101)), table, rows(range(101, 151)), nan_at(151)])
    assert (run["step"], ("nan", "firing", 151) in alerts(run)) == (151, True)


@pytest.mark.parametrize("later", [[500], [500, 1000, 1500], [500, 501, 502]])
def test_a_real_leap_loses_no_reading(later):
    run = fed([rows([*range(1, 11), *later])])
    assert (run["attempt"], run["loss"]) == (1, curve([*range(1, 11), *later]))


@pytest.mark.parametrize("step", [40, 99, 100, 4000])
@pytest.mark.parametrize("leads", [True, False])
def test_a_nan_alerts_whatever_its_step(step, leads):
    run = fed([rows(range(1, 101)), nan_at(step, template=2, leads=leads)], live=True)
    assert [(kind, at) for kind, _, at in alerts(run)] == [("nan", step)]


def at_offsets(batch, first=0):
    return structs.replace(batch, offsets=[(first + row) * 40 for row in range(len(batch))])


@pytest.mark.parametrize("chunks", [1, 2])
def test_retracted_rows_are_replaced(chunks):
    misread = at_offsets(rows(range(512, 4097, 512), range(1, 9), size=4096))
    rest = [Retraction(1), at_offsets(rows(range(1, 41))), at_offsets(nan_at(41), 40)]
    run = fed(*([[misread, *rest]] if chunks == 1 else [[misread], rest]))
    assert (outcome(run), alerts(run)) == (("unfinished", 1, 41, None), [("nan", "firing", 41)])
    assert run["loss"] == curve(range(1, 41)) | {41: "nan"}
    assert "line 41" in run["alerts"][0]["evidence"]


@pytest.mark.parametrize("correction", [Retraction(1), Renaming(1, {"loss": "part"})])
def test_a_correction_spares_what_the_file_held_before_it_was_overwritten(correction):
    resumed = [Launch(resumed_from=40), at_offsets(rows([41, 42])), correction]
    run = fed([at_offsets(rows(range(1, 41)))], resumed, overwrites=True)
    assert run["loss"] == curve(range(1, 41))


def test_a_first_loss_at_step_0_has_a_step():
    assert fed([rows([0])])["notes"] == []


def test_a_nan_that_is_restated_is_told_once():
    stepless = at_offsets(rows(None, [1], metrics={"loss": [math.nan]}))
    restated = at_offsets(rows([1, 2], metrics={"loss": [math.nan] * 2}))
    assert alerts(fed([stepless], [Retraction(1), restated])) == [("nan", "firing", 1)]


def test_a_metric_that_proves_to_be_the_loss_is_renamed_and_judged():
    values = {"l_pix": [*map(loss_at, range(1, 20)), math.nan]}
    run = fed([rows(range(1, 21), metrics=values)], [Renaming(1, {"l_pix": "loss"})])
    assert (list(run["metrics"]), alerts(run)) == (["loss"], [("nan", "firing", 20)])


def dicts(steps, total):
    printed = [loss_dict(step) for step in steps]
    metrics = {name: [each[name] for each in printed] for name in printed[0]}
    elapsed = [float(step) for step in steps]
    return rows(steps, metrics=metrics, unit=Unit.LOGGING_INTERVAL, size=total, elapsed=elapsed)


def timed(batch):
    return structs.replace(batch, times=[1e9 + counter // 3 for counter in batch.counters])


LOGS = {
    "epochs": epochs([0, 1, 2], range(1, 41), 40, first=0, size=40, planned_epochs=3),
    "resumed": [timed(rows(range(1, 90), size=120)), CRASH, timed(rows(range(51, 121), size=120))],
    "stray": [timed(rows([*range(1, 40), 4000, *range(40, 60), 900, 901, 902])), nan_at(903)],
    "late ranks": [rows([*range(1, 30), 28, 30, 29, 30, *range(31, 60), *range(5, 30)])],
    "trainer": [Progress(0, 400, 0, sure=False), dicts(range(5, 401, 5), 400)],
}


@pytest.mark.parametrize("name", LOGS)
def test_a_batch_gives_what_its_rows_give_one_by_one(name):
    def essence(run):
        kept = ("loss", "metrics", "seconds_per_step", "time_spent", "events")
        attempts = [convert(to_builtins(each), Attempt) for each in run["attempts"]]
        return outcome(run), alerts(run), [run[key] for key in kept], attempts

    singles = [
        single
        for event in LOGS[name]
        for single in (
            [event.part(row, row + 1) for row in range(len(event))]
            if isinstance(event, Batch)
            else [event]
        )
    ]
    cuts = sorted(random.Random(name).sample(range(len(singles)), 8))
    chunks = [singles[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]
    whole = fed(LOGS[name])
    assert len(whole["loss"]) > 50
    assert essence(fed(*chunks)) == essence(whole)
