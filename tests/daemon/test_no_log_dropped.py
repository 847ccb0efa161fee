"""A log is read whatever its name and its opening, and what a limit leaves out is told."""

import json
import random

import pytest

from tests.support.daemon import Daemon, eventually, trainmon
from tests.support.logs import loop_log, write_tree
from tests.support.scanning import run_of
from tests.support.stage import Stage

FAILING = loop_log(1, 120, nan_from=100)
PROSE = "The quick brown fox has a name that is long and dull.\n" * 1500


def wide_records(width):
    others = {f"layer_{n}/activation": n / 7 for n in range(width)}
    losses = [2.5, 2.4, 2.3, 2.2, *[float("nan")] * 6]
    return [{"step": step, "loss": loss} | others for step, loss in enumerate(losses, 1)]


def wide_table(width):
    records = wide_records(width)
    rows = [records[0].keys(), *(record.values() for record in records)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


LOGS = {
    "binary.log": b"Starting\n" + random.Random(1).randbytes(3000) + b"\n" + FAILING.encode(),
    "binary.txt": random.Random(2).randbytes(30_000) + b"\n" + FAILING.encode(),
    "much_binary.log": random.Random(3).randbytes(200_000) + b"\n" + FAILING.encode(),
    "long_opening.txt": PROSE + FAILING,
    "model_output.txt": FAILING,
    "run.md": f"# Run 3\n\n```\n{FAILING}```\n",
    "wide.jsonl": "".join(json.dumps(record) + "\n" for record in wide_records(5000)),
    "wide.csv": wide_table(5000),
}


@pytest.mark.parametrize("name", LOGS)
def test_the_nan_is_found(tmp_path, name):
    run = run_of(tmp_path, {name: LOGS[name]})
    assert [alert["kind"] for alert in run["alerts"]] == ["nan"]


def test_a_big_file_that_was_no_log_is_read_once_it_shows_training(tmp_path, monkeypatch):
    stage = Stage(tmp_path, monkeypatch).write("out.txt", PROSE).up().wait(1)
    assert stage.runs() == []
    stage.write("out.txt", FAILING).wait(10).wait(1)
    assert stage.sent() == ["nan"]
    stage.down()


def test_what_a_limit_leaves_out_shows_in_the_output_and_the_api(tmp_path):
    folder = write_tree(tmp_path / "jobs", {f"{n}.log": loop_log(1, 5) for n in range(3)})
    limit = {"TRAINMON_FOLLOW__MAX_FILES": "2"}
    with Daemon("watch", folder, state=tmp_path / "state", env=limit) as daemon:
        [unread] = eventually(lambda: daemon.get("/api/v1/overview")["unread"])
        assert unread["path"] == str(folder)
        assert "max_files" in unread["reason"]
        eventually(lambda: f"{folder}: {unread['reason']}" in daemon.stderr)
        assert "Not watched" in trainmon("status", "--url", daemon.url).stdout
        (folder / "0.log").unlink()
        eventually(lambda: not daemon.get("/api/v1/overview")["unread"])


def test_a_log_is_read_on_after_a_restart_whatever_its_ends_look_like_by_then(stage):
    stage.up().write("job.txt", PROSE + loop_log(1, 50)).wait(10).save().down()
    stage.write("job.txt", loop_log(51, 120, nan_from=100) + PROSE).up().wait(10)
    assert (stage.outcome()[2], stage.sent()) == (120, ["nan"])


def test_a_log_that_is_out_of_reach_at_a_restart_is_watched_again_once_it_is_back(stage, tmp_path):
    stage.up().write("train.log", "Starting training\n").wait(10).save().down()
    stage.write("other.log", loop_log(1, 5), age=9 * 86400)
    (stage.folder / "train.log").rename(tmp_path / "away")
    stage.up().wait(10)
    (tmp_path / "away").rename(stage.folder / "train.log")
    stage.wait(10).write("train.log", FAILING).wait(10)
    assert "nan" in stage.sent()
