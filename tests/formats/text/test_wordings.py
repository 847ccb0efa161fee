"""Whole runs in wordings that mislead at first sight, each read against what the loop did."""

# ruff: noqa: E501 - a log line is easier to read whole

import math

import pytest

from tests.support.text_logs import attempt, bar, read, report_on, series

EPOCHS, BATCHES = range(1, 5), range(10, 51, 10)


def loss(step):
    return round(30 / (step + 9) ** 0.5, 4)


def play(each_step="", each_epoch="", heading=""):
    """`{loss}` and `{val}` are the right answers; `{part}` and `{count}` are decoys."""
    lines, losses, evaluations = [], [], []

    def show(form, epoch, batch):
        step = 50 * (epoch - 1) + batch
        value, val = loss(step), round(loss(step) + 0.25, 4)
        part, count = round(0.3 + step % 70 / 999, 4), epoch**2 // 3 + epoch
        lines.append(
            form.format(e=epoch, b=batch, step=step, loss=value, val=val, part=part, count=count)
        )
        losses.extend([(step if each_step else None, value)] * ("{loss}" in form))
        evaluations.extend([val] * ("{val}" in form))

    for epoch in EPOCHS:
        show(heading, epoch, 0)
        for batch in BATCHES:
            show(each_step, epoch, batch)
        show(each_epoch, epoch, 50)
    return "".join(f"{line}\n" for line in lines if line), losses, evaluations


LOOPS = {
    "a name before its counter": ("Loss_D after iteration {step}: {loss}, Loss_G: {part}",),
    "a total in brackets": ("[E {e} | it {b}] loss {{total {loss}, nll {part}}}",),
    "a total that is no plain sum": ("step {step} total {loss} box_loss {part} cls_loss {part}",),
    "a counter with no known name": ("epoch {e} i {b} loss {loss}", "Epoch {e} average loss {part}"),
    "two counters after a label": ("resnet [{e}/9][{b}/50] box_loss {loss} cls_loss {part}",),
    "two counters with shares": ("Train: {e}/9 (11%) [{b}/50 (20%)] Loss: {loss}",),
    "two bare numbers": ("{step} loss={loss}",),
    "counters in a logger's bracket": ("[03/01/2026 10:00:00 net INFO] [E {e} | it {b}] loss {loss}",),
    "a count that rises by chance": ("", "Train Loss: {loss}, tp: {e}, fp: {count}", "Start epoch {e}:"),
    "a split before the first score": ("", "[Epoch {e}] Train acc: {part} | loss: {loss}\n[Epoch {e}] Valid acc: {part} | loss: {val}"),
    "a number inside a name": ("", "Epoch {e} loss {loss}\nMean test loss of 80 batches: {val}."),
    "an epoch as an evaluation's heading": ("Iter {step} | loss: {loss}", "[03.01.26|10:00:00] Eval epoch: {e}\n\tmean_loss: {val}"),
    "an evaluation worded as training": ("step {step}, loss {loss}", "Evaluation:\nstep {step}, loss {val}"),
    "a summary that gives the epoch's length": ("iters: {b}, epoch: {e} | loss: {loss}", "Epoch: {e}, Steps: 50 | Train Loss: {part} Vali Loss: {val}"),
    "parts above their total": ("STEP: {step}\n  > loss_mel: {part}\n  > loss: {loss}", "EVALUATION\n  > avg_loss_mel: {part} (+0.1)\n  > avg_loss: {val} (-0.2)"),
    "a test set above the validation set": ("step {step} loss {loss}", "test loss {part}\nval loss {val}"),
    "only a perplexity": ("step {step} | ppl {loss}", "step {step} | val ppl {val}"),
    "no word that marks a reading": ("[{e}, {b}] ce={loss}",),
    "an overall loss": ("Iter: {step}  training-loss, overall: {loss}  training-loss, cls: {part}",),
    "a summary below a step's heading": ("iter {step}\nloss {loss}", "Epoch {e} loss {part}"),
    "unmarked batches below a heading": ("", "Epoch {e} loss {loss}\nValidating...\nBatch 1/2 loss {part}\nBatch 2/2 loss {part}\nVal loss {val}"),
    "marked batches with no size": ("", "Epoch {e} loss {loss}\nVal batch 0 loss {part}\nVal batch 9 loss {part}\nVal loss {val}"),
    "a fold before the epoch": ("", "fold[1/5] epoch[{e}/9] loss: {loss}"),
    "a plain count": ("count: {step}, loss: {loss}",),
    "a validation's batches with no counter": ("step {step} loss {loss}", "val_loss {val}\nval_loss {part}\nval_loss 0.9"),
    "a validation's only batch": ("train step: {step} loss: {loss}", "val step: 0 loss: {part}\nEND val loss_avg: {val}"),
    "a rank before an evaluation": ("0: step {step} loss {loss}", "0: Test Loss {val}"),
    "unmarked batches of a far smaller size": ("Epoch: {e} [{step}/900000] loss: {loss}", "Epoch: {e} [7/40] loss: {part}"),
    "Korean": ("반복 {step} 손실: {loss}", "반복 {step} 검증 손실: {val}"),
    "CatBoost": ("{step}:\tlearn: {loss}\ttest: {val}\tbest: {part} (3)\ttotal: 1.2s",),
}  # fmt: skip


@pytest.mark.parametrize("forms", LOOPS.values(), ids=LOOPS)
def test_a_loop_gives_its_losses_and_evaluations(forms):
    text, losses, evaluations = play(*forms)
    events = read(text)
    assert series(events) == losses
    assert [value for _, value in series(events, "eval_loss")] == evaluations
    assert attempt(events).number == 1


def test_lines_with_no_loss_go_on_counting_between_the_epochs_summaries():
    text, losses, _ = play("Batch {b} of 50.", "  Average loss: {loss}", "==== Epoch {e} / 9 ====")
    assert series(read(text)) == losses


@pytest.mark.parametrize("form", ["{}", "tensor({}, grad_fn=<MseLossBackward0>)"])
def test_bare_numbers_that_plainly_fall_are_a_guessed_loss(form):
    text = "".join(form.format(loss(n)) + f"\n{form.format(loss(n) + 0.2)}\n" for n in range(20))
    assert (len(series(read(text))), report_on(text).loss) == (40, "guessed")


def test_bare_numbers_that_wander_are_no_loss():
    assert not series(read("".join(f"0.{n * 37 % 89 + 10}\n" for n in range(40)) + "nan\n"))


@pytest.mark.parametrize("first", ["{n}", "0.0{n}5"])
def test_a_nan_in_rows_of_bare_scores_is_no_loss(first):
    rows = [f"{first.format(n=n)} 0.{n}3 0.{9 - n}\n" for n in range(1, 8)]
    assert not series(read("".join(rows) + f"{first.format(n=8)} nan nan\n"))


def test_a_step_and_a_bare_number_are_no_epoch_and_batch():
    values = [(n, round(loss(n) + n % 2 / 9, 4)) for n in range(1, 21)]
    assert series(read("".join(f"{step} {value}\n" for step, value in values))) == values


@pytest.mark.parametrize("broken", [math.nan, -math.inf])
def test_a_loss_that_is_padded_with_zeros_may_be_no_number(broken):
    losses = [*map(loss, range(60)), broken]
    events = read(
        "".join(f"step {n} loss {value:08.4f} lr 0.1\n" for n, value in enumerate(losses))
    )
    assert str(series(events)[-1]) == str((60, broken))


def test_unlabelled_bars_of_one_length_add_up_before_any_loss():
    events = read("".join(bar(n, 30) + "\n" * (n == 30) for _ in EPOCHS for n in range(31)))
    assert attempt(events).step == 120


def test_bars_that_fill_within_a_second_add_up():
    epoch = "".join(bar(n, 30, seconds=n // 25) for n in range(0, 31, 5))
    events = read("".join(f"{epoch}\nEpoch {n} loss {loss(n)}\n" for n in EPOCHS))
    assert series(events) == [(30 * n, loss(n)) for n in EPOCHS]


def test_a_decimal_comma_is_read():
    text = "Schritt 1,000: Verlust = 2,8801\nSchritt 2,000: Verlust = 0,523\n"
    assert series(read(text)) == [(1000, 2.8801), (2000, 0.523)]


def test_an_episodes_score_is_its_reward():
    text = "".join(f"Episode {n}\tAverage Score: {n}.5\tepsilon: 0.9\n" for n in (1, 2, 3))
    assert series(read(text), "reward") == [(1, 1.5), (2, 2.5), (3, 3.5)]


def nested_bars(outer, inner, shown):
    """The outer bar is given each epoch's loss."""
    text = bar(0, 4, outer)
    for epoch in EPOCHS:
        text += "".join(f"\n{bar(n, 30, inner)}\x1b[A" for n in range(31))
        label, postfix = (part.format(e=epoch, loss=loss(epoch)) for part in shown)
        text += bar(epoch - 1, 4, label or outer, postfix) + bar(epoch, 4, label or outer, postfix)
    return text + "\n"


@pytest.mark.parametrize(("outer", "inner"), [("", "Training"), ("Epoch", "")])
@pytest.mark.parametrize("shown", [("", "loss={loss}"), ("Epoch {e}, loss: {loss}", "")])
def test_the_outer_bar_gives_the_loss_and_the_inner_one_the_steps(outer, inner, shown):
    events = read(nested_bars(outer, inner, shown))
    assert series(events) == [(30 * epoch, loss(epoch)) for epoch in EPOCHS]
    assert (attempt(events).number, attempt(events).finished) == (1, True)


@pytest.mark.parametrize(("every", "readings"), [(1, 20), (4, 6)])
def test_a_bars_repeated_loss_is_a_reading_only_if_each_step_has_brought_one(every, readings):
    shown = [loss((n - (n == 11)) // every) for n in range(1, 21)]
    text = "".join(bar(n, 99, "Train", f"loss={value}") for n, value in enumerate(shown, 1))
    assert len(series(read(text + "\n"))) == readings
