"""Kills the daemon at seeded moments, and times how soon a restart sends what was pending.

Exits with 1 if anything was lost, doubled or late.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed.bench import say, with_bytecode
from benchmarks.speed.table import Row, report
from tests.support import logs
from tests.support.daemon import Daemon
from tests.support.killing import differences_after_kills
from tests.support.receiver import Receiver, Reply

RESTARTS = 5
RESEND_SECONDS = 5
FIRST_TRIES = {"after a refusal": Reply(503), "in mid-request": Reply(hang=True)}


def seconds_to_resend(folder: Path, first_try: Reply, variables: dict[str, str]) -> float:
    """From starting the process again to the arrival of the message that it was killed over."""
    log = folder / "job" / "train.log"
    logs.append(log, logs.trainer_log(200, 400, nan_from=100))
    with Receiver() as receiver:
        receiver.default = first_try
        options = ("--webhook", receiver.url)
        with Daemon("watch", log, *options, state=folder / "state", env=variables) as daemon:
            pending = receiver.wait_for()[0].headers["webhook-id"]
            daemon.kill()
            receiver.default, began = Reply(), time.monotonic()
            daemon.start()
            again = receiver.wait_for(
                where=lambda request: (
                    request.at > began and request.headers["webhook-id"] == pending
                )
            )
    return float(again[0].at - began)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.kills < 1:
        parser.error("--kills must be at least 1")
    with tempfile.TemporaryDirectory(prefix="trainmon-kills-") as name:
        folder = Path(name)
        wrong = differences_after_kills(folder, arguments.kills, arguments.seed)
        for difference in wrong:
            say(str(difference))
        measure = f"differences from one `scan` after {arguments.kills} kills"
        rows = [Row(measure, len(wrong), "", 0)]
        for when, reply in FIRST_TRIES.items():
            seconds = max(
                seconds_to_resend(folder / f"{when} {number}", reply, with_bytecode(folder))
                for number in range(RESTARTS)
            )
            measure = f"restart until a pending message is sent, killed {when}"
            rows.append(Row(measure, seconds, " s", RESEND_SECONDS, detail=f"worst of {RESTARTS}"))
    return report(rows)


if __name__ == "__main__":
    sys.exit(main())
