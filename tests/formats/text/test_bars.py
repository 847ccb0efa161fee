"""Telling the training bar from the others, and the Trainer's dicts beside it."""

import pytest

from monitor.formats.text import TextParser
from monitor.model.events import (
    Activity,
    Batch,
    Failure,
    Finish,
    Launch,
    Phase,
    Progress,
    Saved,
    Unit,
)
from tests.support.text_logs import (
    WIPE,
    attempt,
    bar,
    of_type,
    read,
    series,
    steps,
    traceback,
    trainer_log,
)

CLOSING = "{'train_runtime': 40.0, 'train_loss': 0.5, 'epoch': 1.0}\n"


def logged_steps(events):
    return [event.counter for event in of_type(events, Progress) if event.logged]


def launches_after_training(events):
    first = next(i for i, event in enumerate(events) if isinstance(event, Batch))
    return of_type(events[first:], Launch)


@pytest.mark.parametrize("quote", ["", "'"])
def test_dicts_are_counted_and_their_redraws_marked(quote):
    events = read(trainer_log(quote=quote) + WIPE + CLOSING)
    assert series(events) == [(step, 1 / step) for step in (10, 20, 30, 40)]
    assert all(batch.unit is Unit.LOGGING_INTERVAL for batch in of_type(events, Batch))
    assert logged_steps(events) == [10, 20, 30, 40]
    assert isinstance(events[-1], Finish)


def test_an_unlabelled_bar_is_doubtful_until_something_shows_it_to_train():
    by_step = {event.counter: event.sure for event in of_type(read(trainer_log()), Progress)}
    assert (by_step[1], by_step[20]) == (False, True)
    announced = read("  Total optimization steps = 40\n" + bar(0, 40) + bar(1, 40))
    assert announced[-1].sure


@pytest.mark.parametrize(
    ("label", "phase"),
    [
        ("Loading checkpoint shards", Phase.PREPARING),
        ("Generating train split", Phase.PREPARING),
        ("Tokenizing train dataset", Phase.PREPARING),
        ("Validation DataLoader 0", Phase.EVALUATING),
        ("Epoch 3 [Val]", Phase.EVALUATING),
        ("Writing model shards", Phase.SAVING),
    ],
)
def test_other_bars_are_activity(label, phase):
    (event,) = read("".join(bar(n, 5, label) for n in range(6)))
    assert isinstance(event, Activity)
    assert event.phase is phase


@pytest.mark.parametrize("total", [8, 40])
def test_an_evaluation_bar_moves_no_step(total):
    evaluation = "".join(f"\n{bar(n, total)}\x1b[A" for n in range(total + 1))
    result = f"{WIPE}\n{WIPE}\x1b[A{{'eval_loss': 0.7, 'epoch': 0.6}}\n"
    events = read(trainer_log(stop=25) + evaluation + result + bar(25, 40) + bar(26, 40))
    assert steps(events) == sorted(steps(events))
    assert logged_steps(events) == [10, 20]
    assert [loss for _, loss in series(events, "eval_loss")] == [0.7]
    assert not launches_after_training(events)


def test_a_bar_after_the_finish_is_no_launch():
    events = read(trainer_log() + WIPE + CLOSING + "".join(bar(n, 8) for n in range(9)))
    assert steps(events)[-1] == 40
    assert not launches_after_training(events)


@pytest.mark.parametrize("total", [40, 60])
def test_a_second_launch_is_announced_before_its_first_loss(total):
    events = read(trainer_log(stop=25) + trainer_log(total, stop=10))
    (launch,) = launches_after_training(events)
    assert len(series(events[events.index(launch) :])) == 1


def test_a_leap_from_zero_is_a_resume():
    events = read(trainer_log(start=20))
    assert [launch.resumed_from for launch in of_type(events, Launch)] == [20]


def test_the_redraw_after_a_crash_is_no_step():
    events = read(trainer_log(stop=25) + traceback("ValueError: bad") + bar(25, 40) + "\n")
    assert type(events[-1]).__name__ == "Failure"


def test_a_bar_counts_at_once_though_it_has_no_line_end():
    parser = TextParser()
    parser.feed(trainer_log(stop=21).encode())
    event = parser.feed(bar(22, 40).encode())[-1]
    assert (event.counter, event.provisional) == (22, True)


def test_slow_bars_are_not_thinned():
    assert steps(read("".join(bar(n, 30, seconds=60 * n) for n in range(31)))) == list(range(31))


def test_only_numbered_folders_are_checkpoints():
    events = read(
        "Saving model checkpoint to out/tmp-checkpoint-50\nSaving model checkpoint to out\n"
        "Deleting older checkpoint [out/checkpoint-10] due to args.save_total_limit\n"
    )
    assert [(e.path, e.step, e.deleted) for e in of_type(events, Saved)] == [
        ("out/checkpoint-50", 50, False),
        ("out/checkpoint-10", 10, True),
    ]


def test_lightning_draws_each_step_twice_and_its_epochs_add_up():
    text, postfix = "", "v_num=0"
    for epoch in (0, 1):
        text += bar(0, 2, f"Epoch {epoch}", postfix)
        for count in (1, 2):
            text += bar(count, 2, f"Epoch {epoch}", postfix)
            postfix = f"v_num=0, train_loss={2 * epoch + count}.5"
            text += bar(count, 2, f"Epoch {epoch}", postfix)
        text += bar(0, 2, f"Epoch {epoch}", postfix)
    events = read(text)
    assert series(events) == [(1, 1.5), (2, 2.5), (3, 3.5), (4, 4.5)]
    assert not of_type(events, Launch)


def test_old_lightnings_opening_nan_is_no_loss():
    postfixes = ["loss=nan, v_num=0", "loss=nan, v_num=0", "loss=2.5, v_num=0"]
    text = "".join(bar(n, 9, "Epoch 0", postfix) for n, postfix in enumerate(postfixes))
    assert series(read(text)) == [(2, 2.5)]


@pytest.mark.parametrize("label", ["", "Training"])
def test_a_bar_with_a_loss_that_starts_again_is_the_next_epoch(label):
    text = "".join(
        bar(count, 3, label, f"loss={epoch}.{count}" if count else "") + "\n" * (count == 3)
        for epoch in (1, 2)
        for count in range(4)
    )
    assert [step for step, _ in series(read(text))] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("drawn", "step"),
    [
        (bar(3, 50, "2|53|Loss: 1.5"), 53),
        (bar(3, 50, "epoch 002", "loss=1.5, num_updates=53"), 53),
        (bar(3, 50, "Steps", "lr=0.1, step_loss=1.5"), 3),
        (bar(3, 50, "epoch 1 iter 3: train loss 1.5. lr 6e-04"), 3),
        ("\r37it [1:02:05,  7.40it/s, loss=1.5]", 37),
        ("\r  6% 3/50 [00:03<00:47,  1.00batch/s, loss=1.5]", 3),
        ("Epoch 0/9 ━━━━━━━━━━ 3/50 0:00:04 • 0:00:40 1.5it/s v_num: 0.000 train_loss: 1.500", 3),
    ],
)
def test_a_loss_in_a_label_or_postfix(drawn, step):
    assert series(read(drawn + "\n")) == [(step, 1.5)]


def test_a_copy_with_newlines_for_returns_keeps_its_logged_steps():
    assert logged_steps(read(trainer_log().replace("\r", "\n"))) == [10, 20, 30, 40]


def test_an_evaluation_bar_is_known_without_its_escape_codes():
    evaluation = "\n" + "".join(bar(n, 8) for n in range(9))
    result = f"{WIPE}{{'eval_loss': 0.7, 'epoch': 1.0}}\n{bar(40, 40)}\n{bar(8, 8)}{WIPE}"
    assert steps(read(trainer_log() + evaluation + result + CLOSING))[-1] == 40


def test_a_terminals_copy_shows_the_training_bar_only_at_the_end():
    loss = "{'loss': 0.5, 'learning_rate': 0.1, 'epoch': 0.5}\n"
    events = read(f"{loss}{bar(8, 8)}\n{loss}{bar(9, 9)}\n{CLOSING}{bar(40, 40)}\n")
    assert steps(events) == [40]
    assert not launches_after_training(events)


def test_bare_losses_between_unlabelled_bars_are_one_launch():
    epoch = "".join(bar(n, total) for total in (30, 5) for n in range(total + 1))
    events = read("".join(f"{epoch}\nTrain loss: 0.{n}\n" for n in (9, 8, 7)))
    assert attempt(events).step == 90
    assert not launches_after_training(events)


def test_a_torn_drawing_does_not_swallow_the_line_below_it():
    before = "".join(bar(count, 900) for count in range(200))
    log = f"{before}\r 22%|██\nKilled\n{bar(201, 900)}{bar(202, 900)}\r"
    assert [failure.line for failure in of_type(read(log), Failure)] == ["Killed"]


def test_a_generators_loss_in_the_label_is_no_sign_of_generating():
    label = "Critic Loss: 0.{0}5 Generator Loss: 3.{0}"
    text = "".join(bar(count, 3, label.format(count)) for count in (1, 2, 3))
    assert series(read(text + "\n")) == [(1, 0.15), (2, 0.25), (3, 0.35)]
