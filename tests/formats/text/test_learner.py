"""What the learner makes of a loop's numbers from how they behave, and how it corrects itself."""

import json
import math

import pytest

from monitor.formats.text import TextParser
from monitor.formats.text.line import split_line
from monitor.model.events import Batch, Failure, Origin, Retraction
from monitor.model.values import log_time_text
from tests.support.text_logs import (
    attempt,
    bar,
    metrics,
    of_type,
    read,
    report_on,
    series,
    traceback,
)

STEPS = range(1, 41)


def loss(n):
    return round(3 / n**0.5 + 0.02 * (-1) ** n, 4)


def log_of(form, **columns):
    values = ({name: column(n) for name, column in columns.items()} for n in STEPS)
    return "".join(form.format(n=n, loss=loss(n), **next(values)) + "\n" for n in STEPS)


CURVE = [(n, loss(n)) for n in STEPS]


@pytest.mark.parametrize(
    ("name", "sureness"),
    [
        *((name, "named") for name in ("pg_loss", "mse", "rmse_trn", "Verlust", "损失", "xent")),
        *((name, "guessed") for name in ("l_pix", "G_GAN", "misfit", "häviö")),
    ],
)
def test_a_loss_by_another_name_gives_the_curve_and_a_guess_is_admitted(name, sureness):
    text = log_of("step {n} | eps {eps:.3f} | " + name + " {loss} | acc {acc:.3f}",
                  eps=lambda n: 0.99**n, acc=lambda n: n / 50)  # fmt: skip
    assert series(read(text)) == CURVE
    assert report_on(text).loss == sureness


def test_a_schedule_is_no_loss_and_the_report_names_it_as_a_candidate():
    report = report_on(log_of("step {n} | mix {mix:.4f}", mix=lambda n: 0.95**n))
    assert (report.loss, report.candidates) == ("missing", ["mix"])


def test_an_unnamed_loss_that_turns_nan_needs_no_more_rows():
    text = "".join(f"step {n} misfit {value}\n" for n, value in enumerate((0.9, 0.8, 0.85, "nan")))
    assert math.isnan(series(read(text))[-1][1])


def test_a_named_loss_takes_over_from_a_guess():
    events = read(log_of("warm-up step {n} misfit {loss}") + "step 41 loss 0.5\n")
    assert series(events) == [(41, 0.5)]


def test_the_sum_of_the_parts_is_the_loss():
    form = "step {n} box_loss {box:.4f} cls_loss {cls:.4f} all {loss}"
    text = log_of(form, box=lambda n: 0.3 * loss(n), cls=lambda n: 0.7 * loss(n))
    assert series(read(text)) == CURVE


@pytest.mark.parametrize(
    "form",
    [
        "iter {n} | steps 50 | loss {loss}",
        "step 50 | iter {n} | loss {loss}",
        "iteration {n} | episode steps {wandering} | loss {loss}",
        "episode {n} | steps {wandering} | loss {loss}",
        "Batch 0/{n} loss {loss}",
        "kierros {n} samples {samples} loss {loss}",
    ],
)
def test_the_step_is_the_number_that_counts(form):
    text = log_of(form, wandering=lambda n: 500 + 37 * n**3 % 101, samples=lambda n: 64 * n)
    assert series(read(text)) == CURVE
    assert attempt(read(text)).number == 1


def test_a_misread_counter_is_retracted():
    assert len(of_type(read(log_of("Batch 0/{n} loss {loss}")), Retraction)) == 1


@pytest.mark.parametrize("place", [0, 1, 20])
def test_a_stray_line_with_a_high_step_is_no_part_of_the_curve(place):
    lines = log_of("step {n} | loss {loss}").splitlines(keepends=True)
    lines.insert(place, "[reference] step 4000 | loss 1.1\n")
    assert series(read("".join(lines))) == CURVE


def test_lines_whose_opening_words_vary_are_one_curve():
    text = log_of("{word} step {n} loss {loss}", word=lambda n: ["cat", "dog", "eel"][n % 3])
    assert series(read(text)) == CURVE


def test_a_second_stage_with_other_words_takes_the_lead():
    events = read(log_of("pretrain step {n} loss {loss}") + log_of("tune step {n} loss {loss}"))
    assert series(events) == CURVE * 2
    assert attempt(events).number == 2


def test_a_second_plain_loss_is_an_evaluation_if_the_first_is_called_training():
    events = read(log_of("train loss = {loss}\nloss: 1{loss}, patience 1"))
    assert [value for _, value in series(events)] == [loss(n) for n in STEPS]
    assert len(series(events, "eval_loss")) == len(STEPS)


def test_a_loss_takes_the_step_of_the_line_above_it():
    assert series(read(log_of("global_step={n}\nsampling\nSPS: 1900, pg_loss={loss}"))) == CURVE


@pytest.mark.parametrize(
    "glued",
    [
        " || /lib/aug.py:238: UserWarning: ragged sequences, 3 of them, are deprecated",
        "/lib/aug.py:238: UserWarning: deprecated",
        "2026-03-01 10:00:00 INFO opened 7 shards",
    ],
)
def test_a_reading_survives_what_is_glued_to_it(glued):
    events = read(log_of("iter {n} || Loss: {loss}" + glued))
    assert series(events) == CURVE
    assert set(metrics(events)[-1]) == {"loss"}


def test_a_traceback_may_be_glued_to_a_reading():
    events = read("step 1 loss 0.5" + traceback("KeyError: 1"))
    assert series(events) == [(1, 0.5)]
    assert [failure.line for failure in of_type(events, Failure)] == ["KeyError: 1"]


def test_suffixes_are_expanded_and_junk_is_no_metric():
    line = (
        "gpu-a100-07 step 5 | eta: 1 day, 2:03:04 | loss 0.5 | grad_norm: 1.97K | pid 77 | 12 tok/s"
    )
    assert metrics(read(line + "\n")) == [{"loss": 0.5, "grad_norm": 1970, "tok/s": 12}]


def test_rounded_steps_go_on_by_the_stride():
    text = "".join(f"step {step:.3g} loss 0.{step}\n" for step in range(960, 10200, 10))
    assert [step for step, _ in series(read(text))] == list(range(960, 10200, 10))


def test_a_bar_that_never_counts_gives_a_loss_an_epoch():
    drawing = "\rEpoch {}: : 0it [04:20, ?it/s, loss={}, v_num=0]"
    text = "".join(drawing.format(n, loss(n)) + drawing.format(n + 1, loss(n)) for n in (1, 2, 3))
    assert [value for _, value in series(read(text))] == [loss(1), loss(2), loss(3)]


def test_a_bar_below_an_epochs_heading_adds_up():
    text = "".join(f"Epoch {n}/3\n{bar(50, 50, 'Training')}\n" for n in (1, 2, 3))
    assert (attempt(read(text)).step, attempt(read(text)).total_steps) == (150, 150)


def test_rl_names_answer_to_the_standard_ones_and_their_own():
    line = (
        "step:7 - actor/pg_loss:0.5 - actor/grad_norm:2.0 - actor/lr:0.1 - critic/rewards/mean:0.3"
    )
    [reading] = metrics(read(line + "\n"))
    assert (reading["grad_norm"], reading["learning_rate"], reading["reward"]) == (2, 0.1, 0.3)
    assert (reading["actor/grad_norm"], reading["critic/rewards/mean"]) == (2, 0.3)


def test_a_run_with_no_loss_has_its_steps_and_its_reward():
    text = log_of("global_step={n}, episodic_return={loss}")
    assert (series(read(text), "reward"), report_on(text).loss) == (CURVE, "missing")


def test_a_tables_header_pairs_its_training_and_validation_errors():
    events = read("#  step  rmse_val  rmse_trn  lr\n" + log_of("  {n}  1{loss}  {loss}  1e-3"))
    assert series(events) == CURVE
    assert len(series(events, "eval_loss")) == len(STEPS)


def test_a_record_may_hold_thousands_of_metrics():
    record = {"step": 1, "loss": 0.5} | {f"layers/block_{n}/weight_norm": 0.25 for n in range(5000)}
    assert len(metrics(read(json.dumps(record) + "\n"))[0]) == 5001


@pytest.mark.parametrize(
    ("prefix", "origin"),
    [
        ("node01: [default1]:[rank9]: ", Origin("node01", 9)),
        ("(Worker pid=4122, ip=10.0.0.2) ", Origin("10.0.0.2", None, 4122)),
        ("[1,mpirank:3,algo-1]<stdout>:", Origin("algo-1", 3)),
    ],
)
def test_each_row_has_its_origin_and_its_offset(prefix, origin):
    text = log_of(prefix + "step {n} loss {loss}")
    rows = of_type(read(text), Batch)
    assert {split_line(row.lines[0]).origin for row in rows} == {origin}
    assert [row.offsets[0] for row in rows] == [text.index(f"{prefix}step {n} ") for n in STEPS]


def test_other_ranks_count_only_when_their_loss_is_not_finite():
    text = log_of("[rank0]: step {n} loss {loss}\n[rank1]: step {n} loss 9{loss}")
    rows = of_type(read(text + "[rank1]: step 40 loss nan\n"), Batch)
    assert [split_line(row.lines[0]).origin.rank for row in rows] == [0] * len(STEPS) + [1]


def test_a_yearless_stamp_takes_the_year_of_the_dated_ones():
    text = "2023-03-01 10:00:00 step 1 loss 0.5\nE0301 10:00:09.1 7 a.py:1] Check failed: x\n"
    assert log_time_text(read(text)[-1].at) == "2023-03-01T10:00:09"


def test_a_dated_stamp_keeps_to_the_year_that_readings_were_given():
    parser = TextParser(year=2026)
    row, later = parser.feed(b"03/01 10:00:00 step 1 loss 0.5\n2023-03-01 10:00:09 Killed\n")
    assert (log_time_text(row.times[0]), later.at - row.times[0]) == ("2026-03-01T10:00:00", 9)


def test_the_report_says_what_each_number_was_taken_for():
    [template] = report_on(log_of("Epoch 1/2 | step {n} | mse {loss} | pid 7")).templates()
    assert (template.kind, template.rows) == ("training", len(STEPS))
    assert [(slot.role, slot.stored_as) for slot in template.slots] == [
        *(("epoch", None), ("total", None), ("step", None), ("metric", "loss"), ("ignored", None))
    ]


def test_a_step_may_be_printed_with_a_point():
    assert series(read(log_of('{{"step": {n}.0, "loss": {loss}}}'))) == CURVE


@pytest.mark.parametrize("setting", ["n_steps: 2048", "number of steps: 500", "decay_steps=900"])
def test_a_setting_is_never_the_step(setting):
    text = log_of("epoch {n}, " + setting + ", loss: {loss}")
    assert series(read(text)) == [(None, value) for _, value in CURVE]


def test_a_loss_below_an_announcement_is_an_evaluations():
    text = log_of("step {n} loss {loss}") + "Start testing...\nloss: 0.75\n"
    assert (series(read(text)), series(read(text), "eval_loss")) == (CURVE, [(40, 0.75)])


def test_a_loss_of_zero_at_the_first_batch_is_kept():
    text = "".join(f"Train: [0/150][{n}/924] loss 0.0000 (0.0000)\n" for n in (0, 10, 20))
    assert len(series(read(text))) == 3


def test_a_bar_of_epochs_gives_a_loss_an_epoch():
    text = "".join(bar(n, 40, "Epochs", f"loss={loss(n)}") for n in STEPS) + "\n"
    assert [value for _, value in series(read(text))] == [value for _, value in CURVE]


def test_a_hash_on_each_line_makes_no_new_template():
    text = log_of("step {n} loss {loss} shard {shard:08x}", shard=lambda n: 0xA000000F + n * 7919)
    assert series(read(text)) == CURVE
    assert len(report_on(text).templates()) == 1


def test_a_summary_that_is_nan_counts_though_each_printed_step_was_finite():
    text = log_of("Epoch 1 batch {n}/40 loss {loss}") + "Epoch 1 avg loss nan\n"
    assert math.isnan(series(read(text))[-1][1])


def test_evaluations_count_on_where_only_the_first_steps_are_printed():
    text = "".join(f"step {n} | loss {loss(n)}\n" for n in (1, 2, 3))
    text += "".join(f"step {n} | val loss {loss(n)}\n" for n in (100, 200, 300))
    assert series(read(text), "eval_loss") == [(n, loss(n)) for n in (100, 200, 300)]
