"""Kills the daemon at seeded moments, and times how soon a restart sends what was pending.

Exits with 1 if anything was lost, doubled or late.
"""

import argparse
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.speed.bench import say, with_bytecode
from benchmarks.speed.table import Row, report
from monitor.relay import MONITOR_RESTARTS
from tests.support import logs
from tests.support.daemon import Daemon
from tests.support.killing import differences_after_kills
from tests.support.receiver import Receiver, Reply
from tests.test_restart import RESUME, Job

RESTARTS = 5
KILLS_A_JOB = MONITOR_RESTARTS
"""After more kills in quick succession, the monitor is not started again."""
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


def is_restarted_once(folder: Path, rng: random.Random) -> bool:
    """Whether a job whose monitor is killed again and again comes back once, with one page."""
    trainer = "--steps 40 --fault nan --on-signal ignore --worker"
    with Job(folder, ["--restart=2", RESUME, "--grace=3"], trainer) as job:
        job.await_line("loss nan")
        for _ in range(KILLS_A_JOB):
            time.sleep(rng.uniform(0, 3))
            with suppress(StopIteration, psutil.NoSuchProcess):
                job.monitor().kill()
        code = job.wait()
    pages = {(page["id"], page["kind"]) for page in job.pages()}
    if (found := (code, job.resumed_from(), pages)) != (0, ["ckpt_000020.pt"], {(1, "nan")}):
        say(f"{found}\n{job.log}")
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=10, help="under `trainmon run --restart`")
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
        rng, jobs = random.Random(arguments.seed), arguments.jobs
        failed = sum(not is_restarted_once(folder / f"job-{n}", rng) for n in range(jobs))
        measure = f"of {jobs} jobs whose monitor was killed, those not restarted exactly once"
        rows.append(Row(measure, failed, "", 0, detail=f"up to {KILLS_A_JOB} kills each"))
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
