import math
import os
import shutil
import subprocess
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from monitor.api.routes import prometheus
from monitor.model.run import Status
from monitor.model.values import COMMON_METRICS
from tests.support.made_up import MadeUpRun
from tests.support.served import client_of

ODD_NAME = 'a "quoted"\\name\nwith {braces}'


def samples(client, name, query=""):
    families = text_string_to_metric_families(client.get(f"/metrics{query}").text)
    found = [sample for family in families for sample in family.samples if sample.name == name]
    return {tuple(sample.labels.values()): sample.value for sample in found}


def test_a_run_has_the_series_that_it_knows_and_no_others(api, database):
    run = MadeUpRun(database, overflows=9)
    run.log({1240: {"loss": math.nan, "some/other": 1.0}})
    run.fire()

    text = api.get("/metrics").text

    labels = 'run="sft-7b",run_id="1"'
    assert f"trainmon_run_step{{{labels}}} 1240.0" in text
    assert f"trainmon_run_loss{{{labels}}} NaN" in text
    assert f"trainmon_run_overflows_total{{{labels}}} 9.0" in text
    assert f'trainmon_run_state{{{labels},state="running"}} 1.0' in text
    assert samples(api, "trainmon_alerts_firing")["nan", "critical"] == 1
    assert samples(api, "trainmon_run_alerts_firing") == {("nan", "sft-7b", "1", "critical"): 1}
    assert samples(api, "trainmon_run_eta_seconds") == {}
    assert "other" not in text


def test_own_metrics_come_by_name_or_glob(api, database, monkeypatch):
    MadeUpRun(database, "ppo").log({1: {"reward": 0.1}, 2: {"reward": 0.4, "train/kl": math.inf}})
    MadeUpRun(database, "sft").log({1: {"loss": 2.0, "train/ppl[all]": 7.0, "other": 1.0}})
    query = "?metric=reward&metric=train/*&metric=train/ppl[all]&metric=unknown"

    assert samples(api, "trainmon_run_metric", query) == {
        ("reward", "ppo", "1"): 0.4,
        ("train/kl", "ppo", "1"): math.inf,
        ("train/ppl[all]", "sft", "2"): 7.0,
    }
    monkeypatch.setattr(prometheus, "MAX_OWN_METRICS", 1)
    assert list(samples(api, "trainmon_run_metric", query)) == [("reward", "ppo", "1")]
    assert samples(api, "trainmon_metrics_left_out", query) == {(): 2}


def test_runs_that_ended_long_ago_are_only_counted(api, database):
    long_ago = time.time() - 7200
    MadeUpRun(database, "old", status=Status.FINISHED, now=long_ago)
    MadeUpRun(database, "just failed", status=Status.FAILED)
    MadeUpRun(database, "hung", status=Status.STALLED, now=long_ago)

    assert {name for name, _ in samples(api, "trainmon_run_attempt")} == {"just failed", "hung"}
    assert samples(api, "trainmon_runs")[("finished",)] == 1


def test_past_the_limit_active_runs_come_first(api, database, monkeypatch):
    monkeypatch.setattr(prometheus, "MAX_RUNS", 1)
    MadeUpRun(database, "active")
    MadeUpRun(database, "done", status=Status.FINISHED)

    assert list(samples(api, "trainmon_run_attempt")) == [("active", "1")]


def test_the_daemons_own_figures_are_counters_or_gauges_by_name(serve):
    client = client_of(serve(stats=lambda: {"read_bytes_total": 512, "files": 3}))

    text = client.get("/metrics").text

    assert "# TYPE trainmon_read_bytes_total counter\ntrainmon_read_bytes_total 512.0" in text
    assert "# TYPE trainmon_files gauge\ntrainmon_files 3.0" in text
    assert "trainmon_database_up 1.0" in text


@pytest.mark.skipif(
    not shutil.which("promtool") and not os.environ.get("CI"), reason="promtool is not installed"
)
def test_promtool_finds_no_fault(api, database):
    run = MadeUpRun(database, ODD_NAME, total_steps=10, seconds_per_step=1.0)
    run.log({1: dict.fromkeys([*COMMON_METRICS, ODD_NAME], math.inf)})
    run.fire()

    scraped = api.get("/metrics?metric=*").content
    checked = subprocess.run(["promtool", "check", "metrics"], input=scraped, capture_output=True)

    assert (checked.returncode, checked.stderr) == (0, b"")
    assert samples(api, "trainmon_run_step") == {(ODD_NAME, "1"): 1}
