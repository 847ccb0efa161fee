"""`trainmon demo`."""

import logging
import math
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from monitor.cli import options

log = logging.getLogger(__name__)


def demo(
    speed: Annotated[
        float, Option(metavar="FACTOR", help="Play the run this many times faster.")
    ] = 1,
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
    """Watch a made-up training run that collapses within a minute."""
    if not 0 < speed < math.inf:
        raise BadParameter("it must be a number above 0.", param_hint="'--speed'")
    from tempfile import TemporaryDirectory

    from monitor.cli.demo import story
    from monitor.cli.demo.job import MadeUpJob
    from monitor.daemon.service import run_daemon
    from monitor.daemon.target import Target
    from monitor.settings import load_settings

    settings = load_settings(
        # The default file is left unread, or trying the demo would page the real channels.
        config or os.environ.get("TRAINMON_CONFIG") or os.devnull,
        host=host,
        port=port,
        token=token,
        webhook=webhook,
        slack=slack,
        stall_after=stall_after,
        poll=poll or None,
    )
    # The settings may be those of a real daemon, which a made-up run must not act or speak for.
    notify = settings.notify.model_copy(update={"action": (), "heartbeat_url": None})
    settings = settings.model_copy(update={"notify": notify, "retention_days": None})
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda number, _: sys.exit(128 + number))

    with TemporaryDirectory(prefix="trainmon-demo-") as scratch:
        job = MadeUpJob(Path(scratch, story.NAME), speed)

        def start(url: str) -> None:
            log.info("a made-up fp16 job is training in %s", job.folder)
            log.info("open %s/ or run `trainmon status --watch` in another terminal", url)
            log.info("its loss scale collapses in about %.0f s", story.FIRST_ALERT_SECONDS / speed)
            if not notify.channel:
                log.info("alerts show here and on the dashboard; try --slack or --webhook too")
            log.info("Ctrl-C stops the demo and removes its files")
            job.start()

        try:
            location = db or str(Path(scratch, "demo.db"))
            run_daemon(settings, location, Target([str(job.folder)]), on_ready=start)
        finally:
            job.stop()
