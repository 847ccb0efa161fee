"""Copies of a terminal, such as W&B's `output.log`, keep only a few drawings of each bar."""

import pytest

from tests.support.logs import TRACEBACK, loss_dict
from tests.support.scanning import run_of
from tests.support.text_logs import bar

CLOSING = "{'train_runtime': 90.0, 'train_loss': 0.5, 'epoch': 1.0}\n"


def drawn(count, total, label="", loss=None, seconds=None):
    return bar(count, total, label, "" if loss is None else f"loss={loss}", seconds)[1:] + "\n"


def scan(folder, *lines):
    return run_of(folder, {"output.log": "".join(lines)})


def test_one_full_drawing_of_each_epoch_adds_up(tmp_path):
    epochs = [drawn(80, 80, f"Epoch {e}/3", 4 - e) for e in (1, 2, 3)]
    run = scan(tmp_path, drawn(1, 80, "Epoch 1/3", 5), *epochs)
    assert (run["loss"], run["state"]) == ({1: 5, 80: 3, 160: 2, 240: 1}, "finished")


def test_drawings_that_lie_far_apart_are_no_strays(tmp_path):
    counts = [(1, 78), (1, 80), (2, 70), (2, 80), (3, 2), (3, 80)]
    run = scan(tmp_path, *(drawn(n, 80, f"Epoch {e}", 9 - e - n / 100) for e, n in counts))
    assert list(run["loss"]) == [78, 80, 150, 160, 162, 240]


@pytest.mark.parametrize(
    ("heading", "summary"), [("Epoch 1/9\n", ""), ("", "Epoch [{}/9] kappa: 0.5\n")]
)
def test_epochs_add_up_though_their_headings_are_lost_or_late(tmp_path, heading, summary):
    rounds = (
        drawn(3, 80, "", 9.5 - e) + drawn(80, 80, "", 9 - e) + summary.format(e) for e in (1, 2, 3)
    )
    run = scan(tmp_path, heading, *rounds)
    assert (run["attempt"], list(run["loss"])) == (1, [3, 80, 83, 160, 163, 240])


def test_an_instant_bar_after_the_trainer_is_no_second_training(tmp_path):
    dicts = [f"{loss_dict(step)}\n" for step in range(30, 751, 30)]
    data = drawn(200, 200, seconds=0)
    run = scan(tmp_path, drawn(0, 760), drawn(760, 760), *dicts, CLOSING, data, TRACEBACK)
    assert (run["attempt"], run["step"], run["alerts"][0]["step"]) == (1, 760, 760)
    assert list(run["loss"]) == list(range(30, 751, 30))


@pytest.mark.parametrize(("total", "every"), [(1875, 500), (1689, 500), (489, 30), (1875, 625)])
def test_the_closing_epoch_tells_the_logging_interval(tmp_path, total, every):
    steps = list(range(every, total + 1, every))
    dicts = [f"{ {'loss': 90 / n, 'epoch': round(3 * n / total, 2)} }\n" for n in steps]
    run = scan(tmp_path, *dicts, CLOSING.replace("1.0", "3.0"), drawn(total, total))
    assert (list(run["loss"]), run["notes"]) == (steps, [])


def test_dicts_that_nothing_places_say_so(tmp_path):
    run = scan(tmp_path, drawn(1700, 1875), *(f"{loss_dict(n)}\n" for n in (500, 1000, 1500)))
    assert [note["code"] for note in run["notes"]] == ["steps_unknown"]


def test_a_scripts_own_losses_give_way_to_the_trainers(tmp_path):
    prints = [f"loss {9 - n / 10} computed\n" for n in range(6)]
    dicts = [f"{loss_dict(step)}\n" for step in range(10, 501, 10)]
    run = scan(tmp_path, drawn(0, 900), prints[0], drawn(16, 900), *prints, *dicts, drawn(512, 900))
    assert (run["attempt"], list(run["loss"])) == (1, list(range(10, 501, 10)))


def test_ctrl_c_counts_though_buffered_output_tears_its_traceback(tmp_path):
    heading, _, rest = TRACEBACK.replace("ValueError: bad batch", "KeyboardInterrupt").partition(
        "\n"
    )
    dicts = [f"{loss_dict(step)}\n" for step in range(10, 101, 10)]
    assert scan(tmp_path, drawn(104, 900), heading, "\n", *dicts, rest)["state"] == "cancelled"


def test_a_bar_that_is_only_ever_drawn_full_adds_up(tmp_path):
    rounds = (drawn(80, 80, "", 9 - e) + f"epoch {e}, val_loss: 0.{9 - e}\n" for e in (1, 2, 3))
    run = scan(tmp_path, *rounds)
    assert (run["loss"], list(run["eval_loss"])) == ({80: 8, 160: 7, 240: 6}, [80, 160, 240])


def test_dicts_below_the_last_drawing_are_placed_once_the_job_has_raised(tmp_path):
    dicts = [f"{loss_dict(step)}\n" for step in range(10, 51, 10)]
    assert list(scan(tmp_path, drawn(50, 900), *dicts, TRACEBACK)["loss"]) == [10, 20, 30, 40, 50]


def test_a_bar_that_has_yet_to_get_its_label_is_no_relaunch(tmp_path):
    epochs = (drawn(0, 80) + drawn(50, 80, f"Epoch {e}/9", 9 - e, seconds=20) for e in (1, 2, 3))
    run = scan(tmp_path, *epochs)
    assert (run["attempt"], run["loss"]) == (1, {50: 8, 130: 7, 210: 6})


def test_the_rounds_of_a_bar_beside_counted_lines_are_not_the_runs(tmp_path):
    epochs = (
        "".join(f"Epoch {e}[{n}/90]: loss:{9 - e - n / 100}\n" for n in (20, 50, 80))
        + f"Epoch {e} training ends\n{drawn(0, 31)}{drawn(31, 31)}mAP: 0.{e}\n"
        for e in range(1, 7)
    )
    run = scan(tmp_path, *epochs)
    assert (run["attempt"], list(run["loss"])) == (1, list(range(20, 541, 30)))


def test_epochs_still_add_up_after_a_stray_drawing_in_a_copy(tmp_path):
    epochs = [drawn(80, 80, "Training", 9 - n) + f"Epoch {n} acc: 0.{n}\n" for n in (1, 2, 3, 4)]
    run = scan(tmp_path, epochs[0], drawn(2, 80, "Training", 7.5), *epochs[1:])
    assert list(run["loss"]) == [80, 82, 160, 240, 320]
