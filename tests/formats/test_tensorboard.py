import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.formats import open_parser
from monitor.formats.tensorboard.framing import MAX_RECORD_BYTES
from monitor.model.events import Configured, Finish, Launch
from monitor.model.files import FileKind
from tests.support import event_files as tb
from tests.support.event_files import bytes_field, number_field, scalar
from tests.support.parsing import Value, parse, series, values
from tests.support.scanning import run_of

ONE, TWO, THREE = (scalar("loss", 4.0 - step, step) for step in (1, 2, 3))


def read(*records, name="events.out.tfevents.1", cuts=()):
    return parse(FileKind.EVENTS, name, tb.VERSION + b"".join(records), cuts)


def scan(folder, *records):
    return run_of(folder, {"events.out.tfevents.1": tb.VERSION + b"".join(records)})


def scalars(*rows):
    return [scalar(*row) for row in rows]


def test_reads_a_record_that_tensorboardx_wrote():
    known = (
        "1a00000000000000 129bd82d 09000000000000f03f10072a0d0a0b0a046c6f73731500002040 87ccc43d"
    )
    assert read(bytes.fromhex(known))[0] == [Value("loss", 2.5, 7, None, 1)]


@pytest.mark.parametrize(
    ("dtype", "body", "value"),
    [
        (1, bytes_field(4, struct.pack("<f", 1.7213)), 1.7213),
        (1, bytes_field(2, b"") + bytes_field(5, struct.pack("<f", 2.5)), 2.5),
        (1, bytes_field(2, bytes_field(2, number_field(1, 1))) + bytes_field(4, bytes(4)), 0.0),
        (2, bytes_field(6, struct.pack("<d", 0.1)), 0.1),
        (3, bytes_field(7, tb.varint(-3)), -3),
        (9, number_field(10, 2**40), 2**40),
        (14, bytes_field(13, tb.varint(0x4020)), 2.5),
        (19, bytes_field(13, tb.varint(0x4100)), 2.5),
    ],
)
def test_reads_tensor_scalars(dtype, body, value):
    assert series(read(tb.tensor("loss", dtype, body, 0))[0]) == [(0, value)]


def test_floats_keep_their_order_however_each_is_held():
    packed = [struct.pack("<f", step) for step in range(7)]
    tensors = [tb.tensor("loss", 1, bytes_field(4 + n % 2, packed[n]), n) for n in range(1, 7)]
    for records in (tensors, tensors[::2], [*tensors[1::2], scalar("loss", 7, 7)]):
        events = open_parser(FileKind.EVENTS, "events", []).feed(b"".join(records))
        assert [step == loss for step, loss in series(events)] == [True] * len(records)


def test_a_histogram_is_no_scalar():
    shape = bytes_field(2, bytes_field(2, number_field(1, 3)))
    assert read(tb.tensor("loss", 3, shape + bytes_field(7, b"\1\2\3"), 1))[0] == []


def test_the_trainer_gives_its_config_its_own_keys_and_a_finish():
    events, _ = read(
        tb.text("args/text_summary", json.dumps({"logging_steps": 5, "max_steps": 5})),
        *scalars(("train/loss", 2.5, 5), ("train/entropy", 1, 5), ("eval/loss", 3, 5)),
        *scalars(("train/train_runtime", 60, 5), ("train/train_loss", 9, 5)),
    )
    assert [type(event) for event in events] == [Configured, Value, Value, Value, Finish]
    assert events[0].config.max_steps == 5
    assert [cell[:2] for cell in events[1:4]] == [("loss", 2.5), ("entropy", 1), ("eval_loss", 3)]


def test_megatron_twins_and_deepspeeds_samples_are_dropped():
    events, report = read(
        *scalars(
            ("lm-loss-training/lm loss", 6, 1), ("lm-loss-training/lm loss vs samples", 6, 64)
        ),
        *scalars(("loss-scale/loss-scale", 8, 1), ("Train/Samples/train_loss", 7, 128)),
        scalar("lm-loss-validation/lm loss validation", 5, 1),
    )
    assert [cell[:2] for cell in events] == [("loss", 6), ("loss_scale", 8), ("eval_loss", 5)]
    assert report.notes == []


def test_samples_alone_are_no_steps():
    events, report = read(scalar("Train/Samples/train_loss", 7, 128))
    assert series(events) == [(None, 7)]
    assert [note.code for note in report.notes] == ["event_file_counts_samples"]


def test_lightning_epoch_means_give_way_to_the_step_loss_that_comes_later(tmp_path):
    rows = [("hp_metric", -1, 0), ("loss_epoch", 9, 7), ("loss_epoch", 8, 15), ("loss_step", 2, 49)]
    run = scan(tmp_path, *scalars(*rows))
    assert (run["loss"], run["metrics"]["loss_epoch"]["count"]) == ({50: 2}, 2)
    assert series(read(*scalars(*rows[:3]))[0]) == [(8, 9), (16, 8)]


def test_a_total_beats_a_part_logged_before_it(tmp_path):
    assert scan(tmp_path, *scalars(("box_loss", 1, 1), ("total_loss", 3, 1)))["loss"] == {1: 3}


def test_the_best_tags_also_answer_to_the_standard_names(tmp_path):
    rows = [("eval/mean_reward", 9, 1), ("mse", 8, 1), ("rollout/ep_rew_mean", 5, 1)]
    run = scan(tmp_path, *scalars(*rows, ("actor/lr", 0.5, 2), ("train/loss", 2, 2)))
    seen = {name: (each["count"], each["last"]) for name, each in run["metrics"].items()}
    assert seen["reward"] == seen["rollout/ep_rew_mean"] == (1, 5)
    assert seen["learning_rate"] == seen["actor/lr"] == (1, 0.5)
    assert (seen["loss"], seen["mse"], seen["eval/mean_reward"]) == ((1, 2), (1, 8), (1, 9))


def test_rllibs_mean_episode_reward_is_the_reward():
    events, _ = read(scalar("ray/tune/episode_reward_mean", 4.5, 4000))
    assert series(events, "reward") == [(4000, 4.5)]


def test_a_total_by_epoch_does_not_take_over_from_the_loss_by_step():
    events, _ = read(*scalars(("box_loss", 1, 500), ("total_loss", 3, 1), ("box_loss", 2, 501)))
    assert series(events) == [(500, 1), (501, 2)]


def test_add_scalars_may_call_its_chart_training_vs_validation():
    tag = "Training vs. Validation Loss"
    for split, metric in (("Training", "loss"), ("Validation", "eval_loss")):
        events, _ = read(scalar(tag, 2, 1), name=f"{tag}_{split}/events.out.tfevents.1")
        assert series(events, metric) == [(1, 2)]


def test_scalars_that_were_given_no_step_are_all_kept_and_no_stall(tmp_path):
    run = scan(tmp_path, *(scalar("loss", 200 - n, 0, time=1e9 + 60 * n) for n in range(100)))
    assert run["loss"] == list(range(200, 100, -1))
    assert run["alerts"] == []


def test_a_loss_may_come_several_times_a_step_from_step_0_on(tmp_path):
    run = scan(tmp_path, *(scalar("loss", 20 - n, n // 4) for n in range(16)))
    assert (run["step"], run["attempt"], run["metrics"]["loss"]["last_step"]) == (3, 1, 3)


def test_the_results_that_add_hparams_logs_at_step_0_are_no_readings():
    metadata = bytes_field(9, bytes_field(1, bytes_field(2, b"\x12\x0bhparam/loss")))
    experiment = tb.event(
        bytes_field(5, bytes_field(1, bytes_field(1, b"_hparams_/experiment") + metadata))
    )
    events, _ = read(experiment, scalar("hparam/loss", 0.1, 0), scalar("train/loss", 2, 0))
    assert series(events) == [(0, 2)]


def test_the_first_part_is_the_loss_once_a_step_has_shown_no_total():
    parser = open_parser(FileKind.EVENTS, "events", [])
    rows = scalars(("box_loss", 1, 1), ("cls_loss", 2, 1), ("box_loss", 0.5, 2))
    assert series(parser.feed(b"".join(rows))) == [(1, 1), (2, 0.5)]


def test_a_tag_on_a_slower_counter_has_no_step():
    events, _ = read(*scalars(("Loss/train", 2, 500), ("Loss/val", 3, 1)))
    assert series(events, "eval_loss") == [(None, 3)]


def test_a_tag_on_a_faster_counter_does_not_move_the_run(tmp_path):
    run = scan(tmp_path, *scalars(("loss", 2, 1), ("lr", 0.5, 500), ("loss", 1, 2), ("lr", 1, 999)))
    assert (run["step"], run["attempt"]) == (2, 1)


@pytest.mark.parametrize(
    ("name", "first", "metric"),
    [
        ("logs/train/events", b"", "loss"),
        ("logs/validation/events", b"", "eval_loss"),
        ("events", scalar("evaluation_loss_vs_iterations", 2, 500), "eval_loss"),
    ],
)
def test_keras_counts_epochs_in_a_file_for_each_split(name, first, metric):
    (loss, _), _ = read(first, scalar("epoch_loss", 2, 3), name=name)
    assert loss == Value(metric, 2, None, 3, 1)


def test_a_restart_marker_is_a_launch():
    events, _ = read(THREE, tb.restart(1), scalar("lr", 0.5, 2), TWO)
    assert (type(events[1]), events[1].resumed_from) == (Launch, 1)
    assert [event.step for event in events[2:]] == [2, 2]


def test_an_unfinished_record_waits_and_is_no_damage():
    parser = open_parser(FileKind.EVENTS, "events", [])
    assert series(parser.feed(ONE + TWO[:-1]) + parser.flush()) == [(1, 3)]
    assert parser.report().skipped == {}
    assert series(parser.feed(TWO[-1:])) == [(2, 2)]


DAMAGE = {
    "flipped value": TWO[:-6] + b"\xff" + TWO[-5:],
    "flipped length": b"\x7f" + TWO[1:],
    "cut by a crash": TWO[:20],
    "hole": bytes(100),
    "sound frame round nonsense": tb.record(b"\x09\x01"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_counted_and_the_records_round_it_are_read(damage):
    events, report = read(ONE, DAMAGE[damage], THREE)
    assert series(events) == [(1, 3), (3, 1)]
    assert report.skipped == {"damaged record": 1}


def test_a_huge_record_is_passed_over_without_being_kept():
    parser = open_parser(FileKind.EVENTS, "events", [])
    parser.feed(tb.header(MAX_RECORD_BYTES + 1) + bytes(MAX_RECORD_BYTES))
    assert len(parser.dump()) < 200
    assert series(parser.feed(bytes(5) + ONE)) == [(1, 3)]
    assert parser.report().skipped == {"record over 256 KiB": 1}


def test_a_long_file_reads_the_same_by_columns_as_record_by_record():
    tags = {step: ("mse", "lr", "val_mse")[: 2 + (step % 40 == 0)] for step in range(1, 300)}
    steps = [*range(1, 200), *range(150, 300)]
    records = [scalar(tag, n / 7, n, time=1e9 + n) for n in steps for tag in tags[n]]
    whole, _ = read(*records)
    singly = open_parser(FileKind.EVENTS, "events", [])
    events = [event for record in records for event in singly.feed(record)]
    assert sorted(whole) == sorted(values(events))
    assert [step for step, _ in series(whole)] == steps


PIECES = [
    *(ONE, TWO, THREE, tb.restart(2), *DAMAGE.values()),
    *scalars(("a_loss", 1, 1), ("loss_epoch", 1, 200), ("lr", 1, 9), ("loss", float("nan"), 4)),
]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=10), st.lists(st.integers(0, 400), max_size=8))
def test_any_cut_with_a_restore_gives_the_same_events(records, cuts):
    assert repr(read(*records, cuts=cuts)) == repr(read(*records))
