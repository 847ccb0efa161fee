import math

from tests.support.daemon import Daemon, eventually, trainmon
from tests.support.logs import TIME_LIMIT, append, megatron_line, megatron_log


def test_a_history_copied_from_sqlite_is_resumed(fleet, jobs, tmp_path):
    log, file, host = jobs / "sft/train.log", tmp_path / "runs.db", {"TRAINMON_HOST_NAME": "a"}
    append(log, megatron_log(1, 30) + megatron_line(31, loss=math.nan))
    options = ("--db", file, "--webhook", fleet.receiver.url)
    with Daemon("watch", jobs, *options, state=tmp_path / "state", env=host) as alone:
        alone.wait_for_run(
            lambda run: any(
                delivery["state"] == "delivered"
                for alert in run["alerts"]
                for delivery in alert["deliveries"]
            )
        )
        [before] = alone.runs()
        assert alone.stop() == 0
    copied = trainmon("db", "copy", file, fleet.url, env=host)
    assert copied.returncode == 0, copied.stderr

    append(log, megatron_log(32, 60))
    [collector] = fleet.start(fleet.collector("a", jobs, shared=False))
    fleet.wait_for_steps(["sft"], 60)
    fleet.wait_to_hear("alert.resolved", "nan", "sft")
    [after] = collector.runs()
    assert (after["id"], after["attempt"]) == (before["id"], 1)
    assert [alert["id"] for alert in after["alerts"]] == [before["alerts"][0]["id"]]
    assert len(fleet.receiver.requests) == 2


def test_a_chain_whose_folder_is_renamed_stays_one_run(fleet, jobs):
    append(jobs / "sft/slurm-7001.out", megatron_log(1, 30) + TIME_LIMIT)
    collectors = fleet.start(fleet.collector("a", jobs), fleet.collector("b", jobs))
    before = collectors[0].wait_for_run(lambda run: run["step"] == 30)
    append(jobs / "sft/slurm-7002.out", megatron_log(31, 31))
    eventually(lambda: len(collectors[0].runs()) == 2)
    append(jobs / "sft/slurm-7002.out", megatron_log(32, 40))
    fleet.wait_for_steps(["sft"], 40)
    (jobs / "sft").rename(jobs / "best")
    append(jobs / "best/slurm-7002.out", megatron_log(41, 50))
    fleet.wait_for_steps(["best"], 50)
    assert [(run["id"], run["attempt"]) for run in collectors[0].runs()] == [(before["id"], 2)]
