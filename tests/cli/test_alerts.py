import json
import re
import sys

from monitor.model.alerts import Kind
from tests.support.daemon import Daemon
from tests.support.made_up import MadeUpRun
from tests.support.receiver import SECRET_PATH, Receiver, Reply
from tests.support.terminal import refusal, unwrapped


def test_deliveries_and_actions_are_shown_with_what_went_wrong(trainmon, job, tmp_path):
    log = job("sft", [2, 1.9, 1.8]) / "train.log"
    config = tmp_path / "trainmon.toml"
    command = [sys.executable, "-c", "print(*range(1, 9), sep=chr(10)); exit(3)"]
    config.write_text(f'[[notify.action]]\nname = "dump"\ncommand = {json.dumps(command)}\n')
    with Receiver() as receiver:
        receiver.default = Reply(503)
        options = ("--webhook", receiver.url, "--config", config)
        with Daemon("watch", log, *options, state=tmp_path) as daemon:
            daemon.wait_for_run(lambda run: run["step"] == 3)
            with log.open("a") as file:
                file.write("step 4 loss nan\n")
            daemon.wait_for_run(
                lambda run: any(
                    any(each["last_error"] for each in alert["deliveries"])
                    and any(each["exit_code"] for each in alert["actions"])
                    for alert in run["alerts"]
                )
            )
            brief = unwrapped(trainmon("alerts", "--url", daemon.url).stdout)
            full = unwrapped(trainmon("alerts", "-v", "--url", daemon.url).stdout)

    assert brief.startswith("1 sft nan (critical) step 4")
    assert re.search(r"firing to webhook\S*: pending.*; last error: HTTP 503", brief)
    assert "action dump: failed (exit code 3) │ … 3 lines before │ 4 │ 5" in brief
    assert "│ step 4 loss nan" in full
    assert "│ 1 │ 2 │ 3" in full
    assert SECRET_PATH not in full


def test_old_resolved_alerts_are_summed_up_but_all_are_in_the_json(trainmon, served):
    database, _ = served()
    MadeUpRun(database, "oldest").fire(Kind.NAN)
    for number in range(12):
        run = MadeUpRun(database, f"past-{number:02}")
        run.fire(Kind.STALL)
        run.resolve(Kind.STALL)

    listing = trainmon("alerts").stdout
    assert "also shows 2 older resolved alerts" in listing
    assert [name in listing for name in ("oldest", "past-01", "past-02")] == [True, False, True]
    assert len(json.loads(trainmon("alerts", "--json", "past-*").stdout)["alerts"]) == 12
    assert len(json.loads(trainmon("alerts", "--json", "--firing").stdout)["alerts"]) == 1


def test_an_id_is_acknowledged_only_where_it_can_mean_one_alert(trainmon, served):
    (one, _), (two, _) = served("one"), served("two")
    MadeUpRun(one, "a").fire(Kind.NAN)
    other = MadeUpRun(two, "b")
    other.fire(Kind.NAN)
    other.fire(Kind.CRASH)

    assert "choose one with --url" in refusal(trainmon("alerts", "--ack", 1))
    assert "there is no alert 9" in refusal(trainmon("alerts", "--ack", 9))
    assert "acknowledged" in trainmon("alerts", "--ack", 2).stdout
    alerts = json.loads(trainmon("alerts", "--json").stdout)["alerts"]
    assert [alert["kind"] for alert in alerts if alert["acked_at"]] == ["crash"]
