"""Starts the parts of a daemon, and stops them in the right order."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from monitor import state_folder
from monitor.api.server import Server
from monitor.daemon.collecting import Collecting, Target
from monitor.daemon.membership import Membership, open_when_there
from monitor.daemon.retention import keep_pruning
from monitor.notify.notifier import Notifier
from monitor.pipeline.log_pages import read_page
from monitor.settings import Settings

DRAIN_SECONDS = 10.0
"""How long the last alerts of a job that `trainmon run` started may take to go out."""

log = logging.getLogger(__name__)


def run_daemon(
    settings: Settings,
    location: str,
    target: Target | None,
    *,
    stop_job: Callable[[], None] | None = None,
    on_ready: Callable[[str], None] = lambda url: None,
) -> None:
    """Returns after SIGINT or SIGTERM. With no target it only serves and sends."""
    # A busy collector holds the interpreter this long each time that the API lets go of it.
    sys.setswitchinterval(0.0001)
    stopping = threading.Event()
    _on_signals(lambda *_: stopping.set())
    database = open_when_there(location, stopping, exclusive=bool(target))
    if database is None:
        return
    with closing(database), ExitStack() as stack:
        watching = " ".join(target.paths) if target else None
        ownership = stack.enter_context(Membership(database, settings, watching))
        collecting = Collecting(target, settings, database, ownership) if target else None

        def healthy() -> bool:
            return notifier.alive() and (collecting is None or collecting.alive())

        def stop(*_: object) -> None:
            stopping.set()
            if collecting is not None:
                collecting.stop()

        notifier = Notifier(
            database,
            settings.notify,
            healthy=healthy,
            stop_job=stop_job,
            follows=collecting.follows if collecting else None,
            job_pid=lambda: target.pid if target else None,
        )
        read_log = partial(read_page, max_gz_ratio=settings.follow.max_gz_ratio)
        server = Server(
            database,
            host=settings.host,
            port=settings.port,
            token=settings.token.get_secret_value() if settings.token else None,
            healthy=healthy,
            stats=collecting.stats if collecting else dict,
            unread=collecting.unread if collecting else list,
            read_log=read_log if collecting else None,
            public_url=settings.notify.public_url,
        )
        _on_signals(stop)
        if stopping.is_set():
            return
        notifier.start()
        stack.callback(notifier.stop, DRAIN_SECONDS if target and target.exit_file else 0)
        server.start()
        stack.callback(server.stop)
        findable = database.label
        if not database.is_shared:
            findable = os.path.abspath(os.path.expanduser(findable))
        stack.enter_context(state_folder.noted(server.url, findable, watching))
        if settings.retention_days is not None:
            pruning = (database, settings.retention_days, stopping)
            threading.Thread(target=keep_pruning, args=pruning, daemon=True).start()
        stack.callback(stopping.set)
        log.info("serving %s from %s", server.url, database.label)
        if collecting is None:
            on_ready(server.url)
            stopping.wait()
        else:
            collecting.run(lambda: on_ready(server.url))


def _on_signals(handler: Callable[..., None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)
