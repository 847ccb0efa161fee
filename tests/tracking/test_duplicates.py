"""Two files may tell of one loss in ways that no step joins. It must still be one curve."""

import math

import pytest

from tests.pipeline.test_any_cut import read_what_is_there
from tests.support import event_files
from tests.support.checkpoints import torch_zip
from tests.support.logs import append, loss_at, trainer_log, trainer_state
from tests.support.scanning import run_of, scanned

EVENTS = "runs/a/events.out.tfevents.1.host"
BATCHES = 200


def epoch_lines(epochs, nan_from=math.inf):
    losses = ((e, math.nan if e >= nan_from else loss_at(e * 10)) for e in epochs)
    return "".join(f"Epoch {e}: loss {loss:.4f}, acc 0.5\n" for e, loss in losses)


def scalars(values):
    return b"".join(event_files.scalar("Loss/train", loss, step, step) for step, loss in values)


def by_step(steps, nan_from=math.inf):
    return scalars((step, math.nan if step >= nan_from else loss_at(step)) for step in steps)


def lightning_bar(epochs, nan_from=math.inf):
    return (
        "".join(
            f"\rEpoch {epoch}: {100 * batch // 30:3}%|#| {batch}/30 [00:{batch:02}<00:10, 1.00it/s,"
            f" v_num=0, train_loss={math.nan if step >= nan_from else loss_at(step):.3f}]"
            for epoch in range(epochs)
            for batch in range(1, 31)
            for step in [epoch * 30 + batch]
        )
        + "\n"
    )


def test_a_state_file_that_comes_after_bare_dicts_is_no_second_curve(tmp_path):
    state = trainer_state(70, 200, every=2)
    files = {
        "train.log": trainer_log(100, 200, only="out", every=2, nan_from=80),
        "out/checkpoint-70/trainer_state.json": state,
    }
    alerts = run_of(tmp_path, files)["alerts"]
    assert [(a["kind"], a["state"], a["step"]) for a in alerts] == [("nan", "firing", 80)]


def test_epoch_summaries_give_way_to_an_event_files_steps(tmp_path):
    files = {"train.log": epoch_lines(range(1, 41)), EVENTS: by_step(range(1, 401))}
    run = run_of(tmp_path, files)
    assert list(run["loss"]) == list(range(1, 401))
    assert (run["metrics"]["loss"]["count"], run["metrics"]["acc"]["count"]) == (400, 40)
    assert run["alerts"] == []


@pytest.mark.parametrize("flushed_to", [300, 400])
def test_a_nan_in_the_summaries_is_told_once_however_far_the_event_file_is(tmp_path, flushed_to):
    files = {
        "train.log": epoch_lines(range(1, 41), nan_from=38),
        EVENTS: by_step(range(1, flushed_to + 1), nan_from=375),
    }
    assert [(a["kind"], a["state"]) for a in run_of(tmp_path, files)["alerts"]] == [
        ("nan", "firing")
    ]


def test_an_event_file_that_lags_does_not_resolve_the_consoles_nan(tmp_path):
    folder, database = tmp_path / "job", tmp_path / "runs.db"
    for name, content in [
        ("train.log", epoch_lines(range(1, 31))),
        (EVENTS, by_step(range(1, 201))),
        ("train.log", epoch_lines(range(31, 41), nan_from=38)),
        (EVENTS, by_step(range(201, 401), nan_from=375)),
    ]:
        append(folder / name, content)
        read_what_is_there(folder, database)
    [run] = scanned(folder, database=database)
    assert [(a["kind"], a["state"]) for a in run["alerts"]] == [("nan", "firing")]


@pytest.mark.parametrize("line", ["Epoch {e} [{b}/200] loss {x:.4f}\n", "[{b}/200] loss {x:.4f}\n"])
def test_an_event_file_that_counts_epochs_stays_out_of_the_batches_curve(tmp_path, line):
    log = "".join(
        (f"Epoch {e}/60\n" if b == 100 else "")
        + line.format(e=e, b=b, x=loss_at(((e - 1) * BATCHES + b) / 20))
        for e in range(1, 61)
        for b in (100, 200)
    )
    means = scalars((epoch, loss_at(epoch * 10)) for epoch in range(1, 61))
    run = run_of(tmp_path, {"train.log": log, EVENTS: means})
    assert list(run["loss"]) == list(range(100, 60 * BATCHES + 1, 100))
    assert run["alerts"] == []


def step_lines(steps, nan_from=math.inf):
    losses = ((step, math.nan if step >= nan_from else loss_at(step / 4)) for step in steps)
    return "".join(f"step {step}/2000 loss {loss:.4f}\n" for step, loss in losses)


def in_units(steps, units_a_step, nan_from=math.inf):
    return scalars(
        (round(step * units_a_step), math.nan if step >= nan_from else loss_at(step / 4))
        for step in steps
    )


@pytest.mark.parametrize("units_a_step", [0.1, 32, 500_000])
@pytest.mark.parametrize("nan_from", [1450, math.inf])
@pytest.mark.parametrize("pieces", [1, 4])
def test_an_event_file_in_other_units_is_no_second_fall(tmp_path, units_a_step, nan_from, pieces):
    folder, database = tmp_path / "job", tmp_path / "runs.db"
    steps = range(10, 2001, 10)
    for start in range(0, 200, 200 // pieces):
        piece = steps[start : start + 200 // pieces]
        append(folder / "train.log", step_lines(piece, nan_from))
        append(folder / EVENTS, in_units(piece, units_a_step, nan_from))
        read_what_is_there(folder, database)
    [run] = scanned(folder, database=database)
    assert (run["state"], run["step"], run["metrics"]["loss"]["count"]) == ("finished", 2000, 200)
    alerts = [(alert["kind"], alert["step"]) for alert in run["alerts"]]
    assert alerts == ([("nan", 1450)] if nan_from == 1450 else [])


def test_a_crash_keeps_the_consoles_step_beside_a_count_of_samples(tmp_path):
    steps = range(10, 1001, 10)
    error = 'Traceback (most recent call last):\n  File "t.py", line 1\nValueError: no\n'
    run = run_of(tmp_path, {"train.log": step_lines(steps) + error, EVENTS: in_units(steps, 32)})
    assert [(alert["kind"], alert["step"]) for alert in run["alerts"]] == [("crash", 1000)]


def test_a_climb_that_only_the_event_file_has_reached_is_still_told(tmp_path):
    climb = scalars((step, 9 + step / 100) for step in range(410, 2001, 10))
    steps = range(10, 401, 10)
    run = run_of(tmp_path, {"train.log": step_lines(steps), EVENTS: in_units(steps, 1) + climb})
    assert run["step"] == 2000
    assert ("divergence", "firing") in [(a["kind"], a["state"]) for a in run["alerts"]]


@pytest.mark.parametrize("accumulated", [1, 2, 3])
def test_lightnings_table_joins_its_bar_only_if_both_count_alike(tmp_path, accumulated):
    rows = "".join(
        f"{(batch - 1) // 30},{batch // accumulated - 1},{loss_at(batch)}\n"
        for batch in range(6, 121, 6)
    )
    files = {
        "train.log": lightning_bar(4),
        "lightning_logs/version_0/metrics.csv": f"epoch,step,train_loss_step\n{rows}",
    }
    expected = {step: loss_at(step) for step in range(1, 121)}
    assert run_of(tmp_path, files)["loss"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("accumulated", [1, 2, 3])
def test_a_lightning_checkpoint_from_after_a_nan_is_not_the_last_good(tmp_path, accumulated):
    names = [f"epoch={e}-step={(e + 1) * 30 // accumulated}.ckpt" for e in range(4)]
    files = {f"checkpoints/{name}": torch_zip() for name in names}
    run = run_of(tmp_path, files | {"train.log": lightning_bar(4, nan_from=75)})
    assert run["last_good_checkpoint"] == names[1]
    assert [alert["kind"] for alert in run["alerts"]] == ["nan"]


def test_a_checkpoint_keeps_its_batch_when_it_is_seen_again(tmp_path):
    folder, database = tmp_path / "job", tmp_path / "runs.db"
    log, name = lightning_bar(4, nan_from=110), "epoch=3-step=34.ckpt"
    cut = log.index("\rEpoch 3:  50%")
    append(folder / "checkpoints" / name, torch_zip())
    for piece in (log[:cut], log[cut:]):
        append(folder / "train.log", piece)
        [run] = scanned(folder, database=database)
    assert run["last_good_checkpoint"] == name
