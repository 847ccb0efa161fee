"""`trainmon prune` and `trainmon db copy`, as a user runs them."""

import json
import time
from contextlib import closing

import pytest

from monitor.model.run import Status
from monitor.store.engine.database import Database
from monitor.store.runs import queries
from tests.store.making import ask, new_run, summary, writing
from tests.support.daemon import scan, trainmon
from tests.support.postgres import PASSWORD

DAY = 86400


def names(database):
    return [run["name"] for run in ask(database, queries.runs)[0]]


def test_prune_lists_and_then_drops_what_is_older(database, location):
    for name, days in (("ancient", 40), ("recent", 20)):
        ended = {"name": name, "status": Status.FINISHED}
        run_id = new_run(database, now=time.time() - days * DAY, **ended)
        with writing(database, time.time()) as writer:  # Each start of the daemon saves its runs.
            writer.save_run(run_id, summary(**ended), "{}")
    listed = trainmon("prune", "--older-than", "30", "--dry-run", "--db", location)
    assert "ancient" in listed.stdout
    assert "Would drop 1 run " in listed.stdout
    assert names(database) == ["ancient", "recent"]

    dropped = trainmon("prune", "--older-than", "4w", "--db", location)
    assert (dropped.returncode, names(database)) == (0, ["recent"])
    assert PASSWORD not in listed.stdout + dropped.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["prune", "--older-than", "30d", "--db", "typo.db"], "typo.db does not exist"),
        (["prune", "--older-than", "-3", "--db", "typo.db"], "such as 30d"),
        (["db", "copy", "one.db", "other.db"], "postgresql://"),
    ],
)
def test_a_wrong_call_gets_one_line_and_makes_no_file(tmp_path, arguments, cause):
    done = trainmon(*arguments, cwd=tmp_path)
    [line] = done.stderr.splitlines()
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert cause in line


def test_a_copied_run_goes_on_from_where_its_log_was_read(tmp_path, postgres_url):
    def train(steps):
        with (job / "metrics.jsonl").open("a") as log:
            log.writelines(json.dumps({"step": step, "loss": 9 / step}) + "\n" for step in steps)

    job, file = tmp_path / "job", tmp_path / "runs.db"
    job.mkdir()
    train(range(1, 51))
    [before] = scan(job, "--db", file)
    with closing(Database.open(str(file), exclusive=True)):
        assert "in use" in trainmon("db", "copy", file, postgres_url).stderr
    done = trainmon("db", "copy", file, postgres_url)
    assert done.stdout.startswith("Copied 1 run, 50 records and 0 alerts"), done.stderr
    assert PASSWORD not in done.stdout

    train(range(51, 61))
    [after] = scan(job, "--db", postgres_url)
    assert (after["id"], after["attempt"]) == (before["id"], 1)
    assert after["metrics"]["loss"]["count"] == 60
