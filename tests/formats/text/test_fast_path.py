"""Runs of lines read as columns give what the same lines give one by one."""

import json
from datetime import datetime, timedelta
from itertools import pairwise
from math import isnan
from random import Random

import pytest

from monitor.formats.text import TextParser, step_lines
from monitor.formats.text.fast_path import FastPath
from monitor.formats.text.learning.learner import Learner
from monitor.model.events import Batch, Failure
from tests.support.text_logs import WIPE, bar, metrics, of_type, read, series, trainer_log

HABIT = 40
STEPS = 120
LOSS = "step {n} loss {loss}\n"
SHAPES = {
    "a norm with the step": (LOSS + "step {n} grad_norm {other} lr 1e-4\n", "grad_norm"),
    "a norm alone": (LOSS + "grad_norm={other} lr=1e-4\n", "grad_norm"),
    "an evaluation": ("step {n} train loss {loss}\nstep {n} val loss {other}\n", "eval_loss"),
    "a timer between": (LOSS + "timing: data 0.{n}s step 0.5s\ngrad_norm {other}\n", "grad_norm"),
    "three lines": (LOSS + "grad_norm {other}\nloss scale: 1024.0\n", "grad_norm"),
    "stamps": ("23:{clock} " + LOSS + "23:{clock} grad_norm {other}\n", "grad_norm"),
    "records": ('{{"step": {n}, "loss": {loss}}}\n{{"step": {n}, "tps": {other}}}\n', "tps"),
}
UPSETS = [
    "",
    "Saving checkpoint to out/step_5.pt\n",
    "step 3 loss nan\n",
    "grad_norm=inf lr=1e-4\n",
    "[reference] step 4000 | loss 1.1\n",
    "Epoch 2/3\n",
    "RuntimeError: CUDA out of memory\n",
]


@pytest.fixture(autouse=True)
def quick_habit(monkeypatch):
    monkeypatch.setattr(step_lines, "STEPS_OF_A_HABIT", HABIT)


def loss_at(step):
    return round(2 + 9 / step + step % 7 / 1000, 4)


def log_of(shape, steps=STEPS):
    return "".join(
        shape.format(n=n, loss=loss_at(n), other=n + 0.5, clock=f"{n // 60:02}:{n % 60:02}")
        for n in range(1, steps + 1)
    )


@pytest.mark.parametrize(("shape", "name"), SHAPES.values(), ids=SHAPES)
def test_the_lines_of_a_step_become_one_row_and_no_value_is_lost(shape, name):
    events, steps = read(log_of(shape)), range(1, STEPS + 1)
    assert series(events) == [(n, loss_at(n)) for n in steps]
    assert series(events, name) == [(n, n + 0.5) for n in steps]
    assert {"loss", name} <= metrics(events)[-1].keys()
    assert f"{STEPS}.5" in events[-1].lines[0]
    assert str(loss_at(STEPS)) in events[-1].lines[0]


@pytest.mark.parametrize("seed", range(len(SHAPES) * 2))
def test_neither_cuts_nor_layouts_change_such_a_log(seed, monkeypatch):
    random = Random(seed)
    lines = log_of(list(SHAPES.values())[seed // 2][0]).splitlines(keepends=True)
    for upset in random.sample(UPSETS, 3):
        lines.insert(random.randrange(len(lines) * 2 // 3, len(lines)), upset)
    del lines[-random.randrange(1, 9)]
    text = "".join(lines)
    whole = repr(read(text))
    cuts = random.sample(range(len(text) // 2, len(text)), 25)
    assert repr(read(text, cuts=cuts)) == whole
    assert repr(read(text, cuts=cuts, restore=True)) == whole
    monkeypatch.setattr(FastPath, "read", lambda self, position, end: position)
    assert repr(read(text)) == whole


def test_no_line_is_lost_wherever_a_step_below_chatter_is_cut():
    text = log_of("speed: 0.5s\n" + SHAPES["three lines"][0])
    last, whole = text.rindex("speed"), read(text)
    for cut in range(last, len(text), 5):
        assert read(text, cuts=[cut]) == whole


def test_a_step_waits_for_its_second_line_unless_its_loss_is_not_finite():
    parser = TextParser()
    parser.feed(log_of(SHAPES["a norm alone"][0]).encode())
    assert parser.feed(b"step 121 loss 2.0\n") == []
    (whole,) = parser.feed(b"grad_norm=1.5 lr=1e-4\n")
    assert whole.metrics == {"loss": [2.0], "grad_norm": [1.5], "learning_rate": [1e-4]}
    (broken,) = parser.feed(b"step 122 loss nan\n")
    assert isnan(broken.metrics["loss"][0])


def test_a_last_step_with_no_second_line_is_kept():
    text = log_of(SHAPES["a norm alone"][0]) + "step 121 loss 2.0001\n"
    assert series(read(text))[-1] == (121, 2.0001)


@pytest.mark.parametrize(
    "text",
    [log_of(LOSS, 600), log_of(SHAPES["a norm alone"][0], 600), trainer_log(6000, every=10)],
    ids=["one line", "two lines", "dicts between redraws"],
)
def test_a_steady_log_ends_in_one_long_batch(text):
    batches = [event for event in TextParser().feed(text.encode()) if isinstance(event, Batch)]
    assert max(map(len, batches)) > 400


def quick_trainer_log(loss_of):
    """Its bar is drawn at every fourth step only, and again below each dict."""
    text = bar(0, 9000)
    for n in range(1, 601):
        drawing = bar(n, 9000, seconds=n // 30)
        text += drawing * (n % 4 == 1)
        if n % 10 == 0:
            fields = f"'loss': {loss_of(n)}, 'learning_rate': 0.1, 'epoch': {n / 9000}"
            text += f"{WIPE}{{{fields}}}\n{drawing}"
    return text


@pytest.mark.parametrize("broken", [(), (400,), range(300, 500)])
def test_dicts_take_their_steps_from_the_drawings_below_them(broken, monkeypatch):
    text = quick_trainer_log(lambda n: "nan" if n in broken else loss_at(n))
    events = read(text)
    assert [step for step, _ in series(events)[-50:]] == list(range(110, 601, 10))
    assert repr(read(text, cuts=range(0, len(text), 331), restore=True)) == repr(events)
    monkeypatch.setattr(FastPath, "read", lambda self, position, end: position)
    assert repr(read(text)) == repr(events)


@pytest.mark.parametrize("steps_a_second", [0.1, 1, 7])
def test_a_long_run_of_redraws_reports_the_same_few(steps_a_second, monkeypatch):
    text = "".join(bar(n, 9000, "Training", seconds=int(n / steps_a_second)) for n in range(400))
    events = read(text)
    assert 20 < len(events) < 200
    monkeypatch.setattr(FastPath, "read", lambda self, position, end: position)
    assert read(text) == events


@pytest.mark.parametrize("postfix", ["", "tokens=[7, 9]"])
def test_a_live_dict_is_sent_as_soon_as_the_bar_is_drawn_below_it(postfix):
    text = trainer_log(9000, stop=400).replace("it/s]", f"it/s{postfix and ', ' + postfix}]")
    last = text.rindex(WIPE)
    parser = TextParser()
    parser.feed(text[:last].encode())
    (batch,) = of_type(parser.feed(text[last:].encode()), Batch)
    assert (batch.counters, batch.metrics["loss"]) == ([400], [1 / 400])
    assert of_type(parser.flush(), Batch) == []
    data = (text + bar(401, 9000)).encode()
    assert read(data, cuts=range(len(data) - 400, len(data)), restore=True) == read(data)


def test_a_last_dict_with_no_drawing_below_it_keeps_the_one_above():
    events = read(trainer_log(9000, stop=400).rpartition("\r")[0])
    assert (events[-2].counter, events[-1].metrics["loss"]) == (400, [1 / 400])


def test_a_line_that_tears_a_drawing_between_dicts_is_read():
    drawing = bar(553, 9000, seconds=18)
    torn = drawing[:9] + "\nRuntimeError: CUDA out of memory\n" + drawing[9:]
    events = read(quick_trainer_log(loss_at).replace(drawing, torn))
    assert any(isinstance(event, Failure) for event in events)


def test_an_error_in_a_run_of_lines_loses_only_the_bad_one(monkeypatch):
    def fragile(self, rows, context, take=Learner.take):
        assert b"77" not in rows.texts(0)
        take(self, rows, context)

    monkeypatch.setattr(Learner, "take", fragile)
    parser = TextParser()
    events = parser.feed(log_of(LOSS).encode())
    assert [step for step, _ in series(events)] == [n for n in range(1, STEPS + 1) if n != 77]
    assert parser.report().skipped == {"error in reading a line": 1}


@pytest.mark.parametrize("spelling", ["1,234", "01234", "+1234.", "1.234K", "1.234e3"])
def test_a_column_of_numbers_may_hold_any_spelling(spelling):
    text = "".join(f"step {n} loss 0.5 tokens {spelling if n % 2 else n}\n" for n in range(1, 80))
    assert series(read(text), "tokens") == [(n, 1234 if n % 2 else n) for n in range(1, 80)]


@pytest.mark.parametrize(
    "spelling", ["%H:%M:%S", "%Y-%m-%d %H:%M:%S,123", "%m/%d/%Y %I:%M:%S %p", "%b %d %H:%M:%S"]
)
def test_a_column_of_stamps_goes_on_over_several_midnights(spelling):
    stamps = (datetime(2026, 3, 1) + timedelta(seconds=4321 * n) for n in range(1, 99))
    text = "".join(f"{at:{spelling}} step {n} loss 2.5\n" for n, at in enumerate(stamps, 1))
    times = [batch.times[0] for batch in read(text)]
    assert [round(after - before) for before, after in pairwise(times)] == [4321] * 97


def test_a_record_whose_time_is_no_stamp_is_read_without_it():
    records = ({"step": n, "time": "2026-03-01", "loss": loss_at(n)} for n in range(1, 60))
    assert len(series(read("".join(json.dumps(each) + "\n" for each in records)))) == 59
