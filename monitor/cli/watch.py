"""`trainmon watch` and `trainmon serve`."""

import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from monitor.cli import options
from monitor.model.errors import TrainmonError

if TYPE_CHECKING:
    from monitor.settings import Settings
    from monitor.settings_source import SettingsSource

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
    pid: options.Pid = None,
    slurm: options.Slurm = False,
) -> None:
    """Follow training jobs, serve the API and the dashboard, and send alerts."""
    from monitor.settings_source import SettingsSource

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
    follow(source, lambda new: new.watched(paths, may_be_none=new.slurm.follow), pid, slurm=slurm)


def follow(
    source: "SettingsSource",
    paths_for: Callable[["Settings"], list[str]],
    pid: int | None,
    *,
    slurm: bool,
    is_background: bool = False,
) -> None:
    """Runs the daemon of `watch` or `start` until it is told to stop."""
    from monitor.daemon.service import run_daemon
    from monitor.daemon.target import Target
    from monitor.sources.jobs.slurm import is_installed

    settings = source.load().following_slurm() if slurm else source.load()
    if settings.slurm.follow and not is_installed():
        raise TrainmonError("cannot follow SLURM's jobs: squeue is not on the PATH")
    paths = paths_for(settings)
    run_daemon(
        settings,
        settings.db,
        Target(list(dict.fromkeys(map(os.path.abspath, paths))), pid=pid),
        source=source,
        paths_for=paths_for,
        on_ready=lambda url: report_start(settings, paths),
        is_background=is_background,
    )


def report_start(settings: "Settings", paths: list[str]) -> None:
    from monitor.sources.finding.targets import is_there

    if settings.slurm.follow:
        log.info("following the SLURM jobs of %s", ", ".join(settings.slurm.users) or "this user")
    elif not paths:
        log.warning("watching nothing yet: `trainmon add PATH` gives it something to watch")
    for path in paths:
        log.info("watching %s%s", path, "" if is_there(path) else " (not there yet)")
    if not settings.notify.channel:
        log.info("alerts show in the log and on the dashboard; add --slack or --webhook to be told")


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
