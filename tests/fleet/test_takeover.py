"""A collector dies or freezes."""

import math
import signal
import sys

from tests.support.daemon import eventually
from tests.support.logs import append, megatron_line, megatron_log


def start_one_after_another(fleet, first, second, files):
    fleet.start(first)
    eventually(lambda: fleet.files_of(first) == (files, 0))
    fleet.start(second)
    eventually(lambda: fleet.files_of(second) == (0, files))


def with_action(tmp_path, host, kind):
    """A settings file whose action adds the host's name to `tmp_path/acted`."""
    script = tmp_path / "act.py"
    script.write_text(
        f"import sys; print(sys.argv[1], file=open({str(tmp_path / 'acted')!r}, 'a'))"
    )
    config = tmp_path / f"{host}.toml"
    config.write_text(
        f'[[notify.action]]\nname = "on-{host}"\nkinds = ["{kind}"]\n'
        f'command = ["{sys.executable}", "{script}", "{host}"]\n'
    )
    return "--config", config


def acted(tmp_path):
    return (tmp_path / "acted").read_text().split() if (tmp_path / "acted").exists() else []


def test_the_survivor_goes_on_from_the_offsets_and_misses_no_alert(fleet, jobs, tmp_path):
    names = ["healthy", "known", "passing", "lasting"]
    logs = {name: jobs / name / "train.log" for name in names}
    for log in logs.values():
        append(log, megatron_log(1, 30))
    dead = fleet.collector("a", jobs)
    heir = fleet.collector("b", jobs, *with_action(tmp_path, "b", "nan"))
    start_one_after_another(fleet, dead, heir, len(names))
    fleet.wait_for_steps(names, 30)
    append(logs["known"], megatron_line(31, loss=math.nan))
    fleet.wait_to_hear("alert.firing", "nan", "known")

    dead.kill()
    append(logs["healthy"], megatron_log(31, 60))
    append(logs["known"], megatron_log(32, 60, loss=math.nan))
    append(logs["passing"], megatron_line(31, loss=math.nan) + megatron_log(32, 60))
    append(logs["lasting"], megatron_log(31, 60, loss=math.nan))
    fleet.wait_for_steps(names, 60, timeout=30)

    expected = [("alert.firing", "nan", name) for name in sorted(names[1:])]
    expected.append(("alert.resolved", "nan", "passing"))
    eventually(lambda: sorted(fleet.heard()) == expected, fleet.heard)
    # The action is also due for the NaN that was firing before the takeover.
    eventually(lambda: acted(tmp_path) == ["b", "b"], lambda: acted(tmp_path))
    query = "SELECT r.name FROM actions, alerts a, runs r WHERE a.id = alert_id AND r.id = run_id"
    assert sorted(fleet.sql(query)) == [("known",), ("lasting",)]
    assert fleet.sql("SELECT count(*) FROM runs") == [(len(names),)]


def test_a_frozen_collector_that_lost_its_lease_writes_judges_and_acts_no_more(
    fleet, jobs, tmp_path
):
    log = jobs / "sft/train.log"
    append(log, megatron_log(1, 30))
    paths, action = (jobs, tmp_path / "later"), with_action(tmp_path, "a", "nan")
    frozen = fleet.collector("a", *paths, "--stall-after", 5, *action)
    heir = fleet.collector("b", jobs, *with_action(tmp_path, "b", "nan"))
    fleet.start(frozen)
    fleet.wait_for_steps(["sft"], 30)
    frozen.process.send_signal(signal.SIGSTOP)
    judged_before = fleet.sql("SELECT count(*) FROM alerts WHERE kind = 'stall'")
    fleet.start(heir)
    fleet.let_time_pass(20, silent="a")
    append(log, megatron_log(31, 40))
    fleet.wait_for_steps(["sft"], 40)
    eventually(lambda: heir.runs()[0]["state"] == "running")
    append(log, megatron_log(41, 50, loss=math.nan))
    eventually(lambda: acted(tmp_path) == ["b"])

    frozen.process.send_signal(signal.SIGCONT)
    eventually(lambda: fleet.files_of(frozen) == (0, 1), lambda: frozen.stderr)
    # Once its limit has run out on a job that began after this, it has on `sft` too.
    append(tmp_path / "later/train.log", megatron_log(1, 50))
    fleet.wait_to_hear("alert.firing", "stall", "later")

    fleet.wait_for_steps(["sft", "later"], 50)
    stalls = "SELECT count(*) FROM alerts WHERE kind = 'stall' AND run_id = 1"
    assert fleet.sql(stalls) == judged_before
    assert acted(tmp_path) == ["b"]


def test_a_silent_collector_is_reported_once_by_the_others_until_it_is_back(fleet, jobs):
    append(jobs / "sft/train.log", megatron_log(1, 30))
    node = fleet.collector("node7", jobs, shared=False)
    fleet.start(node, fleet.server("b"), fleet.server("c"))
    fleet.wait_for_steps(["sft"], 30)
    node.kill()
    fleet.let_time_pass(70, silent="node7")
    [request] = fleet.receiver.wait_for(1)
    alert = request.json["data"]["alert"]
    assert (alert["kind"], alert["run_id"]) == ("collector_silent", None)
    assert "node7" in alert["summary"]
    assert "sft" in alert["evidence"][-1]

    append(jobs / "sft/train.log", megatron_log(31, 40))
    node.start()
    fleet.wait_for_steps(["sft"], 40)
    fleet.wait_to_hear("alert.resolved", "collector_silent", None)
    assert len(fleet.heard()) == 2
