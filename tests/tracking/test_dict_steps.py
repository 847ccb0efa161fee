"""The Trainer's dicts state no step. However they arrive, each must land on its own."""

import pytest

from tests.support.logs import bar, eval_dict, loss_at, loss_dict, trainer_log, trainer_state
from tests.support.scanning import run_of


def printed(steps, seed=0):
    return {step: loss_dict(step, seed)["loss"] for step in steps}


@pytest.mark.parametrize("every", [1, 2, 7, 10])
@pytest.mark.parametrize("buffer", [0, 3, 11, 1000])
def test_dicts_land_on_their_steps_however_stdout_is_buffered(tmp_path, every, buffer):
    run = run_of(tmp_path, {"train.log": trainer_log(140, 140, every=every, buffer=buffer)})
    assert run["loss"] == printed(range(every, 141, every))
    assert (run["state"], run["step"], run["attempt"]) == ("finished", 140, 1)


@pytest.mark.parametrize("eval_every", [20, 25, 64])
def test_the_bar_in_err_gives_the_steps_of_the_dicts_in_out(tmp_path, eval_every):
    files = {
        f"slurm-7001.{stream}": trainer_log(200, 200, eval_every=eval_every, only=stream)
        for stream in ("out", "err")
    }
    run = run_of(tmp_path, files)
    assert run["loss"] == printed(range(10, 201, 10))
    evaluated = range(eval_every, 201, eval_every)
    assert list(run["eval_loss"]) == pytest.approx(list(evaluated), abs=1)


def test_with_no_bar_and_no_config_steps_are_unknown_and_the_run_says_so(tmp_path):
    run = run_of(tmp_path, {"train.log": trainer_log(55, 200, only="out")})
    assert run["loss"] == list(printed(range(10, 51, 10)).values())
    assert run["step"] is None
    assert "steps_unknown" in [note["code"] for note in run["notes"]]


def test_a_state_file_gives_the_steps_and_the_full_precision(tmp_path):
    files = {
        "train.log": trainer_log(95, 200, only="out"),
        "out/checkpoint-50/trainer_state.json": trainer_state(50, 200),
    }
    exact = {step: loss_at(step) for step in range(10, 51, 10)}
    assert run_of(tmp_path, files)["loss"] == printed(range(60, 91, 10)) | exact


@pytest.mark.parametrize("buffer", [0, 4])
def test_a_resume_replaces_the_steps_that_it_repeats(tmp_path, buffer):
    log = trainer_log(87, 200, buffer=buffer) + trainer_log(
        200, 200, first=51, seed=1, buffer=buffer
    )
    run = run_of(tmp_path, {"train.log": log})
    assert run["attempt"] == 2
    assert run["loss"] == printed(range(10, 51, 10)) | printed(range(60, 201, 10), seed=1)


def test_a_resume_is_matched_up_across_out_and_err(tmp_path):
    files = {
        f"slurm-7001.{stream}": trainer_log(87, 200, only=stream)
        + trainer_log(200, 200, first=51, seed=1, only=stream)
        for stream in ("out", "err")
    }
    run = run_of(tmp_path, files)
    assert (run["attempt"], run["state"]) == (2, "finished")
    assert run["loss"] == printed(range(10, 51, 10)) | printed(range(60, 201, 10), seed=1)


def test_a_resume_with_no_bar_is_placed_by_its_epoch(tmp_path):
    log = trainer_log(130, 200, only="out") + trainer_log(150, 200, first=101, seed=1, only="out")
    config = '{"logging_steps": 10, "max_steps": 200, "learning_rate": 1e-4, "output_dir": "o"}'
    run = run_of(tmp_path, {"train.log": log, "args.json": config})
    assert run["loss"] == printed(range(10, 101, 10)) | printed(range(110, 151, 10), seed=1)


def test_a_bar_that_is_one_step_behind_is_rounded_up(tmp_path):
    log = "".join(f"{bar(step - 1, 200)}{loss_dict(step)}\n" for step in range(5, 61, 5))
    assert run_of(tmp_path, {"train.log": log})["loss"] == printed(range(5, 61, 5))


def test_logging_the_first_step_too_shifts_nothing(tmp_path):
    steps = [1, *range(10, 61, 10)]
    log = "".join(f"{bar(step, 200)}{loss_dict(step)}\n" for step in steps)
    assert run_of(tmp_path, {"train.log": log})["loss"] == printed(steps)


def test_a_log_that_opens_in_mid_run_takes_its_steps_from_the_bar(tmp_path):
    log = trainer_log(200, 300)
    run = run_of(tmp_path, {"train.log": log[log.index(bar(123, 300)) :]})
    assert run["loss"] == printed(range(130, 201, 10))


def test_a_dict_printed_by_every_node_counts_once(tmp_path):
    log = "".join(f"{loss_dict(step)}\n" * 2 for step in range(10, 51, 10))
    assert run_of(tmp_path, {"train.log": log})["metrics"]["loss"]["count"] == 5


def test_llama_factorys_own_dict_and_the_trainers_are_one_reading(tmp_path):
    log = ""
    for step in range(10, 61, 10):
        full = loss_dict(step)
        short = {name: value for name, value in full.items() if name != "grad_norm"}
        log += f"{bar(step, 200)}{short}\n{full}\n"
    run = run_of(tmp_path, {"train.log": log})
    assert run["loss"] == printed(range(10, 61, 10))
    assert run["metrics"]["grad_norm"]["count"] == 6


@pytest.mark.parametrize(("buffer", "noted"), [(0, False), (6, True), (1000, True)])
def test_buffered_stdout_is_pointed_out(tmp_path, buffer, noted):
    run = run_of(tmp_path, {"train.log": trainer_log(150, 200, buffer=buffer)})
    assert ("buffered_stdout" in [note["code"] for note in run["notes"]]) == noted


def test_an_alert_names_the_corrected_step(tmp_path):
    run = run_of(tmp_path, {"train.log": trainer_log(200, 200, buffer=1000, nan_from=120)})
    assert [(alert["kind"], alert["step"]) for alert in run["alerts"]] == [("nan", 120)]


@pytest.mark.parametrize(("last", "known"), [(287, True), (27, False)])
def test_a_copy_from_a_terminal_keeps_only_the_last_bar(tmp_path, last, known):
    log = trainer_log(last, 400, only="out") + bar(last, 400)
    losses = printed(range(10, last, 10))
    run = run_of(tmp_path, {"train.log": log})
    assert (run["step"], run["loss"]) == (last, losses if known else list(losses.values()))


def test_an_evaluation_before_training_is_at_step_0(tmp_path):
    first = f"{bar(0, 4)}{bar(4, 4)}\n{ {'eval_loss': 7.1, 'eval_runtime': 1.2} }\n"
    run = run_of(tmp_path, {"train.log": first + trainer_log(100, 100, eval_every=50)})
    assert list(run["eval_loss"]) == [0, 50, 100]


def test_buffered_epoch_losses_do_not_take_the_step_of_the_bar(tmp_path):
    bars = "".join(bar(step, 30).replace("\r", "\rTraining: ") for step in range(31))
    losses = "".join(f"Epoch {epoch} loss: {3 - epoch / 10:.4f}\n" for epoch in (1, 2, 3))
    run = run_of(tmp_path, {"train.log": f"{bars}\n{losses}"})
    assert (run["loss"], run["metrics"]["loss"]["last"]) == ([2.9, 2.8, 2.7], 2.7)


def test_the_epochs_show_that_the_first_step_was_logged_too(tmp_path):
    steps = [1, *range(10, 101, 10)]
    dicts = "".join(f"{loss_dict(step)}\n" for step in steps)
    log = f"  Total optimization steps = 100\n{dicts}{ {'train_runtime': 9.5, 'epoch': 1.56} }\n"
    assert run_of(tmp_path, {"train.log": log})["loss"] == printed(steps)


def test_the_file_with_the_bar_tells_the_attempts_even_if_it_is_the_smaller(tmp_path):
    files = {
        f"job.{stream}": chatter
        + trainer_log(87, 200, only=stream)
        + trainer_log(200, 200, first=51, only=stream)
        for stream, chatter in (("out", "config\n" * 9000), ("err", ""))
    }
    run = run_of(tmp_path, files)
    assert (run["attempt"], run["loss"]) == (2, printed(range(10, 201, 10)))


def test_a_callback_that_prints_the_dict_again_adds_nothing(tmp_path):
    log = "".join(f"{bar(step, 200)}{loss_dict(step)}\n" * 2 for step in range(10, 61, 10))
    assert run_of(tmp_path, {"train.log": log})["loss"] == printed(range(10, 61, 10))


def test_bars_of_single_epochs_in_err_do_not_finish_the_run(tmp_path):
    bars = "\n".join("".join(bar(n, size) for n in range(size + 1)) for size in (30, 8, 30, 8))
    losses = "".join(f"Epoch {epoch}/3 Train Loss: {3 - epoch / 10:.4f}\n" for epoch in (1, 2))
    run = run_of(tmp_path, {"job.err": bars, "job.out": losses})
    assert (run["state"], run["step"], run["loss"]) == ("unfinished", None, [2.9, 2.8])


def _wiped_for(printed_dict, step, total):
    return f"\r{' ' * 50}\r{printed_dict}\n{bar(step, total)}"


@pytest.mark.parametrize("counts", [(0, 32), (0, 31, 32)])
def test_a_quick_bar_before_training_is_no_resume(tmp_path, counts):
    evaluation = "".join(bar(count, 32, 0) for count in counts) + "\n"
    files = {
        "job.err": evaluation + trainer_log(150, 150, every=25, only="err"),
        "job.out": trainer_log(150, 150, every=25, only="out"),
    }
    assert run_of(tmp_path, files)["loss"] == printed(range(25, 151, 25))


def test_a_quick_bar_before_training_sets_no_pace(tmp_path):
    evaluation = "".join(bar(count, 800, count // 4) for count in range(0, 801, 4)) + "\n"
    assert run_of(tmp_path, {"train.log": evaluation + trainer_log(400, 400)})["alerts"] == []


def test_a_bar_that_skips_redraws_does_not_set_the_interval(tmp_path):
    log = bar(0, 100) + "".join(
        (bar(step, 100) if step % 3 == 0 else "")
        + (_wiped_for(loss_dict(step), step, 100) if step % 2 == 0 else "")
        for step in range(1, 61)
    )
    assert run_of(tmp_path, {"train.log": log})["loss"] == printed(range(2, 61, 2))


def test_a_dict_that_a_save_flushes_late_keeps_its_step(tmp_path):
    log = bar(0, 200)
    for step in range(1, 126):
        log += bar(step, 200)
        if step % 25 == 0:
            log += f"\r{' ' * 50}\r{bar(step, 200)}"
        if step % 30 == 0:
            log += f"{loss_dict(step // 25 * 25)}\n"
    assert run_of(tmp_path, {"train.log": log})["loss"] == printed(range(25, 101, 25))


def test_the_wipe_for_the_closing_summary_is_no_interval(tmp_path):
    log = trainer_log(119, 120, every=1000).replace(
        bar(65, 120), f"{loss_dict(64)}\n{bar(65, 120)}"
    )
    log += f"{bar(120, 120)}{loss_dict(120)}\n" + _wiped_for({"train_runtime": 9.5}, 120, 120)
    assert run_of(tmp_path, {"train.log": f"{log}\n"})["loss"] == printed([64, 120])


def test_an_evaluation_beside_a_stale_bar_is_placed_by_its_epoch(tmp_path):
    log = trainer_log(188, 192, every=16) + _wiped_for(eval_dict(192), 192, 192)
    assert list(run_of(tmp_path, {"train.log": f"{log}\n"})["eval_loss"]) == [192]


@pytest.mark.parametrize("unused", [500, 8])
def test_logging_by_epoch_ignores_the_state_files_logging_steps(tmp_path, unused):
    state = trainer_state(128, 320, every=64).replace(
        '"logging_steps": 64', f'"logging_steps": {unused}'
    )
    files = {
        "train.log": trainer_log(260, 320, every=64, only="out"),
        "out/checkpoint-128/trainer_state.json": state,
    }
    assert list(run_of(tmp_path, files)["loss"]) == [64, 128, 192, 256]


def test_a_resume_with_one_dict_keeps_the_interval(tmp_path):
    resumed = bar(0, 90) + bar(62, 90, 0) + _wiped_for(loss_dict(80, 1), 80, 90)
    log = trainer_log(63, 90, every=20) + resumed + _wiped_for({"train_runtime": 9.5}, 90, 90)
    assert run_of(tmp_path, {"train.log": f"{log}\n"})["loss"] == printed([20, 40, 60]) | printed(
        [80], 1
    )


def test_an_evaluation_that_reaches_the_log_late_is_placed_by_its_epoch(tmp_path):
    log = bar(0, 200)
    for step in range(1, 131):
        log += bar(step, 200)
        if step % 25 == 0:
            log += _wiped_for(loss_dict(step) | {"epoch": round(step / 64, 4)}, step, 200)
        if step in (40, 70):
            log += f"{eval_dict(step // 32 * 32)}\n"
    assert list(run_of(tmp_path, {"train.log": log})["eval_loss"]) == [32, 64]


def test_an_evaluation_at_the_start_stays_there_when_a_buffer_holds_it_back(tmp_path):
    log = trainer_log(60, 200, every=25).replace("{'loss'", f"{eval_dict(0)}\n{{'loss'", 1)
    config = '{"logging_steps": 25, "max_steps": 200, "learning_rate": 1e-4, "output_dir": "o"}'
    assert list(run_of(tmp_path, {"train.log": log, "args.json": config})["eval_loss"]) == [0]
