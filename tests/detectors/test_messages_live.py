"""What a person is really sent, from a real daemon that reads a growing log."""

import json

from tests.support.daemon import Daemon, trainmon
from tests.support.receiver import Receiver

RULE = '[[rule]]\nname = "accuracy too low"\nmetric = "{}"\nbelow = 0.6\nreadings = 2\n'
DEATH = 'Traceback (most recent call last):\n  File "train.py", line 9\nIndexError: bad target\n'


def lines(first, last, accuracy=0.9):
    steps = range(first, last + 1, 5)
    return "".join(f"step {n}/400 loss={3 - n / 200:.4f} accuracy={accuracy}\n" for n in steps)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def told(receiver, count):
    bodies = [request.json for request in receiver.wait_for(count)]
    return [(body["type"].removeprefix("alert."), body["data"]["alert"]) for body in bodies]


def test_a_loop_is_told_once_and_a_rule_by_its_name(tmp_path):
    log, config = tmp_path / "job" / "train.log", tmp_path / "trainmon.toml"
    log.parent.mkdir()
    log.write_text(lines(5, 75))
    config.write_text(RULE.format("accuracy"))
    options = ("--config", config, "--webhook")
    with (
        Receiver() as receiver,
        Daemon("watch", log.parent, *options, receiver.url, state=tmp_path / "state") as daemon,
    ):
        daemon.wait_for_run(lambda run: run["step"] == 75)
        for attempt in range(2, 7):
            append(log, f"{DEATH}Resuming from step 50\n{lines(55, 75)}")
            daemon.wait_for_run(lambda run, attempt=attempt: run["attempt"] == attempt)
        append(log, lines(80, 90) + lines(95, 100, accuracy=0.5))
        messages = told(receiver, 7)
    assert [(change, alert["kind"]) for change, alert in messages] == [
        *[("firing", "crash"), ("resolved", "crash")] * 2,
        ("firing", "restart_loop"),
        ("resolved", "restart_loop"),
        ("firing", "rule"),
    ]
    assert (messages[-1][1]["rule"], messages[-1][1]["step"]) == ("accuracy too low", 95)


def test_doctor_gives_the_nearest_names_for_a_rule_s_missing_metric(tmp_path):
    (tmp_path / "train.log").write_text(lines(5, 75))
    config = tmp_path / ".trainmon.toml"
    config.write_text(RULE.format("acuracy"))
    done = trainmon("doctor", tmp_path, "--json", "--config", config, state=tmp_path / ".state")
    (note,) = json.loads(done.stdout)["runs"][0]["notes"]
    assert (done.returncode, note["code"]) == (1, "rule_metric_missing")
    assert note["fix"].startswith("The nearest names are `accuracy`")
