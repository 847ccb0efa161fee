"""The daemon that the relay starts beside a job."""

import json
import logging
import os
import shutil
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from monitor import relay, state_folder
from monitor.cli.messages import log_to_stderr
from monitor.daemon.receipts import Issuer
from monitor.daemon.restart_rules import RestartRules
from monitor.daemon.service import run_daemon
from monitor.daemon.target import Target
from monitor.model.errors import TrainmonError
from monitor.model.files import Cursor
from monitor.settings import NamedRun
from monitor.settings_source import SettingsSource
from monitor.sources.jobs.relayed import RelayedJob

KEEP_OUTPUT_DAYS = 30


class _OnlyRun(NamedRun):
    """Whatever this daemon finds is the job's."""

    logs_are_launches = False

    def includes(self, path: str) -> bool:
        return True


def watch_job() -> None:
    plan = json.loads(os.environ.pop(relay.PLAN_VARIABLE))
    folder = plan["folder"]
    run = _OnlyRun(name=plan["name"], files=(os.path.join(folder, relay.COPY_STEM),))
    source = SettingsSource(plan["config"], **plan["flags"], run=(run,))
    settings = source.load()
    clear_old_output(Path(folder).parent)
    job = RelayedJob(socket.socket(fileno=0))
    paths = [folder, *plan["paths"]]
    launched = plan["launched"]
    rules = RestartRules(**plan["restart"], launched=launched) if plan["restart"] else None
    target = Target(
        paths,
        job=job,
        launched=launched,
        earlier_ends=msgspec.convert(plan["earlier_ends"], dict[str, Cursor]),
        issuer=Issuer(*plan["issuer"]),
        restart=rules,
    )
    run_daemon(
        settings,
        settings.db or state_folder.job_database(folder),
        target,
        source=source,
    )


def clear_old_output(jobs: Path) -> None:
    """Only of jobs that are known to have ended."""
    oldest = time.time() - KEEP_OUTPUT_DAYS * 86400
    for exit_file in jobs.glob(f"*/{relay.EXIT_FILE}"):
        with suppress(OSError):
            if exit_file.stat().st_mtime < oldest and exit_file.read_bytes().strip():
                shutil.rmtree(exit_file.parent)


if __name__ == "__main__":
    log_to_stderr()
    # A handler that does nothing, unlike a blocked or ignored signal, is not passed to actions.
    for number in relay.MEANT_FOR_THE_JOB:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, relay.MEANT_FOR_THE_JOB)
    try:
        watch_job()
    except TrainmonError as error:
        logging.getLogger("monitor").error("%s", error)
        sys.exit(2)
