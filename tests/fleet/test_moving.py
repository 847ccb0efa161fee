import math

from tests.support.daemon import Daemon, trainmon
from tests.support.logs import append, megatron_line, megatron_log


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
