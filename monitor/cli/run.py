"""`trainmon run`: checks what it can, then turns into the relay, which starts job and monitor."""

import json
import logging
import os
import re
import shlex
import signal
import sys
import tempfile
import time
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Argument, Option

from monitor.cli import options
from monitor.model.errors import TrainmonError

if TYPE_CHECKING:
    from monitor.settings import Settings

CONTEXT = {"allow_interspersed_args": False}
"""From the first word of the command on, options are the job's."""

LAST_ALERT_SECONDS = 60.0
"""After the job's end, how long the relay waits for the monitor's verdict and last message."""
STOP_SECONDS = 400.0
"""The most that a restart waits besides its grace time: for actions, SIGKILL and SLURM's steps."""


log = logging.getLogger(__name__)


def run(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="The job to start.")],
    watch: Annotated[
        list[str] | None,
        Option("--watch", metavar="PATH", help="More of the job's files or folders. Repeatable."),
    ] = None,
    name: Annotated[
        str | None, Option("--name", help="The run's name.", show_default="its folder's")
    ] = None,
    restart: Annotated[
        int,
        Option(metavar="N", min=0, help="Restart from the last good checkpoint, up to N times."),
    ] = 0,
    resume_with: Annotated[
        str, Option(metavar="WORDS", help="Added on a restart; may hold {checkpoint_path}.")
    ] = "",
    grace: Annotated[
        float,
        Option(metavar="SECONDS", min=0, max=86400, help="From SIGTERM to SIGKILL, on a restart."),
    ] = 30,
    config: options.Config = None,
    db: options.Db = None,
    host: options.Host = None,
    port: options.Port = None,
    token: options.Token = None,
    webhook: options.Webhooks = None,
    slack: options.Slacks = None,
    stall_after: options.StallAfter = None,
    poll: options.Poll = False,
) -> None:
    """Start a job and watch it. Its input, output, signals and exit code pass through."""
    import msgspec

    from monitor import relay
    from monitor.daemon import receipts
    from monitor.grouping import run_names
    from monitor.settings import load_settings
    from monitor.sources.earlier_output import ends_of_files
    from monitor.sources.jobs import output_folders

    flags = {"db": db, "host": host, "port": port, "token": token, "webhook": webhook}
    given = {**flags, "slack": slack, "stall_after": stall_after, "poll": poll or None}
    given["for_job"] = True
    rules = {"limit": restart, "resume_with": _resume_words(resume_with, restart), "grace": grace}
    _check(settings := load_settings(config, **given))
    outputs = list(map(os.path.abspath, output_folders.in_command(command)))
    home = outputs[0] if outputs else os.getcwd()
    name = (name or run_names.of_folder(home, home))[:200]
    try:
        folder = _job_folder(name)
    except (OSError, TrainmonError) as error:
        log.warning("the job is not being watched: %s", error)
        _become(command, {})
    names = receipts.names_of_this_job() if settings.notify.channel or settings.db else []
    issuer = receipts.Issuer(names, folder, has_channels=bool(settings.notify.channel))
    # Until the monitor has stored its run, a `watch` cannot see whether they share a database.
    receipts.issue(issuer._replace(has_channels=True), receipts.Receipt.TELLING)
    paths = [*map(_checkpoints_in, outputs), *map(os.path.abspath, watch or ())]
    plan = {
        "command": command,
        "folder": folder,
        # -P: a `monitor.py` of the job's must not be taken for ours.
        "monitor": [sys.executable, "-P", "-m", "monitor.cli.run_monitor"],
        "name": name,
        "launched": time.time(),
        "paths": paths,
        "earlier_ends": msgspec.to_builtins(ends_of_files(paths)),
        "config": config and str(config),
        "flags": given,
        "issuer": issuer,
        "restart": rules if restart else None,
        "patience": LAST_ALERT_SECONDS + (grace + STOP_SECONDS if restart else 0),
    }
    _become([sys.executable, "-I", "-S", relay.__file__], {relay.PLAN_VARIABLE: json.dumps(plan)})


def _resume_words(text: str, restart: int) -> list[str]:
    if text and not restart:
        raise TrainmonError("--resume-with needs --restart N")
    if wrong := re.search(r"(?<!\$)\{(?!checkpoint_path\})\w+\}", text):
        raise TrainmonError(f"--resume-with: {wrong[0]} is unknown; there is {{checkpoint_path}}")
    try:
        return shlex.split(text)
    except ValueError as error:
        raise TrainmonError(f"--resume-with: {str(error).lower()}") from None


def _checkpoints_in(output: str) -> str:
    """The working folder holds much that is not this job's."""
    import glob

    from monitor.model.paths import is_within

    is_shared = is_within(os.getcwd(), output)
    return os.path.join(glob.escape(output), "checkpoint-*") if is_shared else output


def _check(settings: "Settings") -> None:
    """What would stop the monitor is better told now than with the job under way."""
    from monitor.api.address import listen
    from monitor.notify.endpoint import endpoints

    endpoints(settings.notify)
    listen(settings.host, settings.port, loopback_only=not settings.token).close()
    if settings.db:
        from monitor.store.engine.database import Database, is_postgres_url
        from monitor.store.engine.errors import StoreUnavailable

        try:
            Database.open(settings.db, exclusive=True).close()
        except StoreUnavailable:
            # The job may have queued for days, and the monitor can wait for a server that is away.
            if not is_postgres_url(settings.db):
                raise


def _job_folder(name: str) -> str:
    from monitor import state_folder

    prefix = re.sub(r"[^A-Za-z0-9]+", "-", name)[:40] + time.strftime("-%Y%m%d-%H%M%S-")
    return tempfile.mkdtemp(prefix=prefix, dir=state_folder.folder("jobs").absolute())


def _become(command: list[str], variables: dict[str, str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, os.environ | variables)
    except (OSError, ValueError) as error:
        raise TrainmonError(f"cannot start {command[0]}: {error}") from None
