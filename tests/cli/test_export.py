import csv
import io
import json
import math
import subprocess

from tests.support.daemon import COMMAND, environment
from tests.support.made_up import MadeUpRun
from tests.support.terminal import refusal


def rows_of(done):
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader(io.StringIO(done.stdout)))


def test_every_step_is_one_row_with_the_newest_attempts_values(trainmon, served):
    database, _ = served()
    MadeUpRun(database, "other").log({1: {"loss": 9.0}})
    run = MadeUpRun(database, "sft")
    run.log({step: {"loss": 1 / step} for step in range(1, 6001)})
    run.log({10: {"eval_loss": 0.5}})
    run.update(attempt=2)
    run.log({6000: {"loss": 7.0}})

    rows = rows_of(trainmon("export", "sft"))
    assert [int(row["step"]) for row in rows] == list(range(1, 6001))
    assert [float(row["loss"]) for row in rows] == [*(1 / step for step in range(1, 6000)), 7.0]
    assert [row["step"] for row in rows if row["eval_loss"]] == ["10"]
    assert rows[-1]["attempt"] == "2"

    narrowed = trainmon("export", run.id, "--db", database.label, "--metric", "eval_loss")
    assert narrowed.stdout == "step,attempt,at,eval_loss\n10,1,,0.5\n"


def test_nothing_is_a_formula_and_every_value_survives(trainmon, served, tmp_path):
    database, _ = served()
    values = {"=1+1": -2.5, " @a": math.nan, "-b": -math.inf, "c;+d": math.inf, "attempt": 3.0}
    MadeUpRun(database).log({1: values})

    (row,) = rows_of(trainmon("export"))
    assert row == {
        "step": "1",
        "attempt": "1",
        "at": "",
        "attempt_": "3.0",
        "seconds_per_step": "",
        "'=1+1": "-2.5",
        "' @a": "nan",
        "'-b": "-1e999",
        "c;'+d": "inf",
    }
    assert float(row["'-b"]) == -math.inf

    assert trainmon("export", "-o", tmp_path / "run.jsonl").returncode == 0
    assert json.loads((tmp_path / "run.jsonl").read_text()) == {
        "step": 1,
        "attempt": 1,
        "at": None,
        "attempt_": 3.0,
        "=1+1": -2.5,
        " @a": "nan",
        "-b": "-inf",
        "c;+d": "inf",
    }


def test_a_reader_that_has_had_enough_causes_no_error(served):
    database, _ = served()
    MadeUpRun(database).log({step: {"loss": 1 / step} for step in range(1, 20_000)})
    command = [*COMMAND, "export", "--db", database.label]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), **pipes) as export:
        assert export.stdout.readline().startswith(b"step,")
        export.stdout.close()
        assert export.stderr.read() == b""


def test_files_at_rest_need_no_daemon(trainmon, job):
    job("a", [2.5, "nan"])
    log = job("b", [3, 2, 1]) / "train.log"
    sweep, before = log.parents[1], log.read_text()
    assert "1 (a), 2 (b)" in refusal(trainmon("export", sweep))
    rows = rows_of(trainmon("export", sweep, "--run", "a"))
    assert [row["loss"] for row in rows] == ["2.5", "nan"]
    assert "is being read" in refusal(trainmon("export", log, "-o", log))
    assert log.read_text() == before


def test_a_wrong_name_is_explained_and_makes_no_file(trainmon, served, tmp_path):
    database, _ = served()
    MadeUpRun(database, "sft").log({1: {"loss": 1.0}})
    output, absent = tmp_path / "out.csv", tmp_path / "typo.db"
    assert "there are 1 (sft)" in refusal(trainmon("export", "stf", "-o", output))
    assert "it has loss" in refusal(trainmon("export", "--metric", "los", "-o", output))
    assert "typo.db does not exist" in refusal(trainmon("export", "sft", "--db", absent))
    assert not output.exists()
    assert not absent.exists()
