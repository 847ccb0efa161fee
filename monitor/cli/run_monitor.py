"""The daemon that the relay starts beside a job, with the job's process id as its argument."""

import json
import logging
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from monitor import relay, state_folder
from monitor.cli.messages import log_to_stderr
from monitor.daemon.collecting import Target
from monitor.daemon.service import run_daemon
from monitor.model.errors import TrainmonError
from monitor.settings import NamedRun, load_settings

KEEP_OUTPUT_DAYS = 30


class _OnlyRun(NamedRun):
    """Whatever this daemon finds is the job's."""

    logs_are_launches = False

    def includes(self, path: str) -> bool:
        return True


def watch_job(pid: int) -> None:
    plan = json.loads(os.environ.pop(relay.PLAN_VARIABLE))
    folder = plan["folder"]
    run = _OnlyRun(name=plan["name"], files=(os.path.join(folder, relay.COPY_STEM),))
    settings = load_settings(plan["config"], **plan["flags"]).model_copy(update={"run": (run,)})
    job = None
    with suppress(psutil.Error):
        job = psutil.Process(pid)

    def stop_job() -> None:
        with suppress(psutil.Error):
            if job is not None:
                job.terminate()

    clear_old_output(Path(folder).parent)
    exit_file = os.path.join(folder, relay.EXIT_FILE)
    target = Target([folder, *plan["paths"]], pid, exit_file, os.getcwd(), plan["launched"])
    location = settings.db or state_folder.default_database([folder])
    run_daemon(settings, location, target, stop_job=stop_job)


def clear_old_output(jobs: Path) -> None:
    """Only of jobs that are known to have ended."""
    oldest = time.time() - KEEP_OUTPUT_DAYS * 86400
    for exit_file in jobs.glob(f"*/{relay.EXIT_FILE}"):
        with suppress(OSError):
            if exit_file.stat().st_mtime < oldest and exit_file.read_bytes().strip():
                shutil.rmtree(exit_file.parent)


if __name__ == "__main__":
    log_to_stderr()
    try:
        watch_job(int(sys.argv[1]))
    except TrainmonError as error:
        logging.getLogger("monitor").error("%s", error)
        sys.exit(2)
