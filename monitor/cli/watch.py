"""`trainmon watch` and `trainmon serve`."""

import logging
import os
from typing import Annotated

from typer import Option

from monitor.cli import options

log = logging.getLogger(__name__)


def watch(
    paths: options.Paths = None,
    config: options.Config = None,
    db: options.Db = None,
    host: options.Host = None,
    port: options.Port = None,
    token: options.Token = None,
    webhook: options.Webhooks = None,
    slack: options.Slacks = None,
    stall_after: options.StallAfter = None,
    poll: options.Poll = False,
    pid: Annotated[
        int | None, Option(min=1, help="The job's process, to tell dead from hung.")
    ] = None,
    slurm: Annotated[
        bool, Option("--slurm", help="Follow all your SLURM jobs, present and future.")
    ] = False,
) -> None:
    """Follow training jobs, serve the API and the dashboard, and send alerts."""
    from monitor import state_folder
    from monitor.daemon.collecting import Target
    from monitor.daemon.service import run_daemon
    from monitor.model.errors import TrainmonError
    from monitor.settings_source import SettingsSource
    from monitor.sources.finding.targets import is_there
    from monitor.sources.jobs.slurm import is_installed

    source = SettingsSource(
        config,
        db=db,
        host=host,
        port=port,
        token=token,
        webhook=webhook,
        slack=slack,
        stall_after=stall_after,
        poll=poll or None,
    )
    settings = source.load().following_slurm() if slurm else source.load()
    if settings.slurm.follow and not is_installed():
        raise TrainmonError("cannot follow SLURM's jobs: squeue is not on the PATH")
    watched = settings.watched(paths, may_be_none=settings.slurm.follow)

    def report(url: str) -> None:
        if settings.slurm.follow:
            log.info(
                "following the SLURM jobs of %s", ", ".join(settings.slurm.users) or "this user"
            )
        for path in watched:
            log.info("watching %s%s", path, "" if is_there(path) else " (not there yet)")
        if not settings.notify.channel:
            log.info("alerts show here and on the dashboard; add --slack or --webhook to be told")

    location = settings.db or state_folder.default_database(watched or ["/slurm"])
    target = Target([os.path.abspath(path) for path in watched], pid=pid)
    run_daemon(
        settings,
        location,
        target,
        source=source,
        paths_for=lambda new: new.watched(paths, may_be_none=new.slurm.follow),
        on_ready=report,
    )


def serve(
    config: options.Config = None,
    db: options.Db = None,
    host: options.Host = None,
    port: options.Port = None,
    token: options.Token = None,
    webhook: options.Webhooks = None,
    slack: options.Slacks = None,
) -> None:
    """Serve the API and the dashboard from a database and send its alerts, reading no files."""
    from monitor.daemon.service import run_daemon
    from monitor.settings_source import SettingsSource

    source = SettingsSource(config, host=host, port=port, token=token, webhook=webhook, slack=slack)
    run_daemon(source.load(), options.database_for(config, db), None, source=source)
