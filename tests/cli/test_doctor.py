import json
import textwrap

import pytest

from tests.support.terminal import refusal, unwrapped
from tests.support.text_logs import bar


def test_each_file_is_accounted_for(trainmon, job):
    folder = job("sft", [3, 2, 1])
    (folder / "args.json").write_text('{"learning_rate": 1e-4, "save_steps": 50, "fp16": false}')
    for number in range(6):
        (folder / f"sample-{number:02}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(100))

    found = json.loads(trainmon("doctor", folder, "--json").stdout)
    (run,) = found["runs"]
    config, log = found["files"]
    assert (run["name"], run["metrics"], run["notes"]) == ("sft", {"loss": 3}, [])
    assert (config["kind"], config["run_id"]) == ("document", run["id"])
    assert (log["path"], log["kind"], log["run_id"]) == (f"{folder}/train.log", "log", run["id"])
    assert len(found["skipped"]) == 6

    done = trainmon("doctor", folder)
    report = unwrapped(done.stdout)
    assert done.returncode == 0
    assert f"console log train.log {log['formats'][0]}" in report
    assert f"sample-03.png and 2 more: {found['skipped'][0]['reason']}" in report
    assert report.endswith("1 run, 2 files read, 6 skipped. No blind spot found.")


def test_a_blind_spot_that_runs_share_is_told_once_with_its_fix(trainmon, tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "metrics.csv").write_text(f"step,loss\n1,2.5\n2,{ord(name)}\n")
    done = trainmon("doctor", tmp_path)
    assert done.returncode == 1
    assert done.stdout.count("No console log was found") == 1
    assert "`trainmon run -- COMMAND`. In a, b." in unwrapped(done.stdout)


def test_a_log_with_no_steps_gets_a_fix_other_than_coming_here(trainmon, tmp_path):
    (tmp_path / "train.log").write_text("2026-03-01 10:00:00 INFO loading the model\n")
    done = trainmon("doctor", tmp_path)
    assert done.returncode == 1
    assert "No training step has been read" in done.stdout
    assert "[[pattern]]" in done.stdout
    assert "trainmon doctor" not in done.stdout


def test_an_empty_folder_is_a_finding_and_a_missing_one_a_wrong_call(trainmon, tmp_path):
    done = trainmon("doctor", tmp_path)
    assert (done.returncode, "No run was found." in done.stdout) == (1, True)
    assert "no such file or folder" in refusal(trainmon("doctor", tmp_path / "typo"))


def test_a_run_with_steps_but_no_loss_never_looks_healthy(trainmon, tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "metrics.csv").write_text(f"step,accuracy\n1,0.5\n2,0.{ord(name)}\n")
    runs = json.loads(trainmon("scan", tmp_path, "--json").stdout)["runs"]
    assert [(run["doubt"], run["notes"][0]["code"]) for run in runs] == [("no_loss", "no_loss")] * 2
    assert "The health of 2 runs is unknown." in unwrapped(trainmon("scan", tmp_path).stdout)
    report = trainmon("scan", tmp_path / "a").stdout
    assert "Health unknown: no loss read" in report
    assert "No alert fired" not in report


def diagnosed(trainmon, folder, spell):
    """The one file's findings. Of the two numbers on a line, only the first falls like a loss."""
    folder.mkdir()
    lines = (spell(n, 9 / n**0.5 + n % 3 / 10, 4 + n * 7 % 5 / 10) for n in range(1, 61))
    (folder / "train.log").write_text("".join(f"{line}\n" for line in lines))
    found = json.loads(trainmon("doctor", folder, "--json").stdout)
    return found["runs"][0], found["files"][0]


def scanned_with(trainmon, folder, pattern):
    settings = folder.parent / "settings.toml"
    settings.write_text(pattern)
    [run] = json.loads(trainmon("scan", folder, "--json", "--config", settings).stdout)["runs"]
    return run


@pytest.mark.parametrize(
    "spell",
    [
        "INFO:root:iter {:5,} | energy (eV): {:8.4f} | spread = {:.2f}".format,
        "{{'iter': {}, 'energy': {:.4f}, 'spread': {:.2f}}}".format,
    ],
)
def test_the_pattern_to_paste_confirms_a_guess_or_corrects_it(trainmon, tmp_path, spell):
    folder = tmp_path / "job"
    run, file = diagnosed(trainmon, folder, spell)
    assert [note["code"] for note in run["notes"]] == ["loss_guessed"]
    assert [slot["stored_as"] for slot in file["templates"][0]["slots"]] == [None, "loss", "spread"]
    report = trainmon("doctor", folder).stdout
    assert "{step}" in report
    assert textwrap.indent(file["pattern"], "    ") in report

    run = scanned_with(trainmon, folder, file["pattern"])
    assert (run["doubt"], run["step"], run["metrics"]["loss"]["first"]) == (None, 60, 9.1)
    swapped = file["pattern"].replace("<loss>", "<energy>").replace("<spread>", "<loss>")
    loss = scanned_with(trainmon, folder, swapped)["metrics"]["loss"]
    assert (loss["count"], loss["first"]) == (60, 4.2)


def test_the_pattern_for_a_bar_of_each_epoch_reads_all_its_drawings(trainmon, tmp_path):
    def spell(step, energy, _):
        epoch, count = divmod(step - 1, 20)
        return bar(count + 1, 20, f"Epoch {epoch + 1}/9", f"energy={energy:.4f}")

    _, file = diagnosed(trainmon, tmp_path / "job", spell)
    run = scanned_with(trainmon, tmp_path / "job", file["pattern"])
    assert (run["attempt"], run["step"], run["metrics"]["loss"]["count"]) == (1, 60, 60)


def test_the_pattern_to_paste_gives_a_loss_where_none_was_found(trainmon, tmp_path):
    folder = tmp_path / "job"
    run, file = diagnosed(trainmon, folder, "iter {0} | spread {2:.2f}".format)
    assert [note["code"] for note in run["notes"]] == ["no_loss"]
    run = scanned_with(trainmon, folder, file["pattern"])
    assert (run["doubt"], run["metrics"]["loss"]["count"]) == (None, 60)
