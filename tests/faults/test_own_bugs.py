"""A fault of ours in one run never stops that run, the others or the daemon."""

import sys

from tests.support.daemon import Daemon
from tests.support.logs import append, megatron_log

SABOTAGED = """
from {module} import {owner} as owner
sound = owner.{method}
def sabotaged(self, *arguments):
    if "7.777" in repr(arguments):
        raise ZeroDivisionError
    return sound(self, *arguments)
owner.{method} = sabotaged
from monitor.cli import main
main()
"""


def run_after_sabotage(tmp_path, **target):
    log = tmp_path / "job/train.log"
    command = [sys.executable, "-c", SABOTAGED.format(**target)]
    with Daemon("watch", log.parent, state=tmp_path, command=command) as daemon:
        append(log, megatron_log(1, 30))
        daemon.wait_for_run(lambda run: run["step"] == 30)
        append(log, megatron_log(31, 31, loss=7.777))
        daemon.wait_for_run(lambda run: run["notes"])
        append(log, megatron_log(32, 40))
        run = daemon.wait_for_run(lambda run: run["step"] == 40)
        assert daemon.http.get("/healthz").status_code == 200
    return run["metrics"]["loss"]["count"], [note["code"] for note in run["notes"]]


def test_a_parser_that_raises_costs_one_record_and_is_counted(tmp_path):
    target = {"module": "monitor.formats.text.reader", "owner": "Reader"}
    assert run_after_sabotage(tmp_path, **target, method="take") == (39, ["skipped_records"])


def test_a_detector_that_raises_costs_one_piece_and_is_noted(tmp_path):
    target = {
        "module": "monitor.detectors.detector_set",
        "owner": "DetectorSet",
        "method": "observe",
    }
    assert run_after_sabotage(tmp_path, **target) == (39, ["internal_error"])
