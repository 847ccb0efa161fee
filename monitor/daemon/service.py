"""Starts the parts of a daemon, and stops them in the right order."""

import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from monitor import state_folder
from monitor.api.server import Server
from monitor.daemon import default_database
from monitor.daemon.collector_loop import CollectorLoop
from monitor.daemon.database_check import DatabaseCheck
from monitor.daemon.membership import membership, wait_for_database
from monitor.daemon.receipts import Receipt, renewed
from monitor.daemon.retention import drop_old_runs
from monitor.daemon.settings_watcher import SettingsWatcher
from monitor.daemon.target import Target
from monitor.daemon.threads import repeating
from monitor.model.errors import TrainmonError
from monitor.notify.notifier import Notifier
from monitor.pipeline.log_pages import read_page
from monitor.settings import Settings
from monitor.settings_source import SettingsSource
from monitor.sources.jobs.relayed import RelayedJob
from monitor.store.engine.database import Database

DRAIN_SECONDS = 35.0
"""How long the last alerts of a job that `trainmon run` started may take to go out.

A service that is over its rate asks for another try in up to 30 seconds.
"""
FAILING_TRIES = 3
OBJECTS_BETWEEN_COLLECTIONS = 10_000

log = logging.getLogger(__name__)


def run_daemon(
    settings: Settings,
    location: str | None,
    target: Target | None,
    *,
    source: SettingsSource | None = None,
    paths_for: Callable[[Settings], Sequence[str]] | None = None,
    on_ready: Callable[[str], None] = lambda url: None,
    is_background: bool = False,
) -> None:
    """Returns after SIGINT or SIGTERM. With no target it only serves and sends.

    Given the `source` of the settings, it reloads them when they change or on SIGHUP, and watches
    their `paths_for`. With no `location` it uses one of the default databases.
    """
    # The API waits this long for the GIL each time, while the collector is busy.
    sys.setswitchinterval(0.0001)
    stopping = threading.Event()
    job = target.job if target else None
    # Under `trainmon run`, a SIGTERM is meant for the job, and we must stay to tell of its end.
    stop_signals = (signal.SIGINT,) if job else (signal.SIGINT, signal.SIGTERM)
    _on_signals(stop_signals, lambda *_: stopping.set())
    paths = target.paths if target else None
    reload_signals = (signal.SIGHUP,) if source and not job else ()
    _on_signals(reload_signals, lambda *_: None)
    database = (
        wait_for_database(location, stopping, exclusive=bool(target))
        if location
        else default_database.open_default(paths or (), settings.host_name)
    )
    if database is None:
        return
    with closing(database), ExitStack() as stack:
        watching = " ".join(target.paths) if target else None
        ownership = stack.enter_context(membership(database, settings, watching))
        loop = CollectorLoop(target, settings, database, ownership) if target else None
        check = DatabaseCheck(database)

        def problems() -> list[str]:
            found = [check.problem(), loop.problem() if loop else None]
            return list(dict.fromkeys(filter(None, found)))

        def apply_settings(new: Settings) -> None:
            paths = paths_for(new) if paths_for else None
            notifier.configure(new.notify)
            server.set_token(_token_of(new))
            if loop:
                loop.set_settings(new)
            if loop and paths is not None:
                loop.set_paths(paths)

        def stop(*_: object) -> None:
            stopping.set()
            if loop is not None:
                loop.stop()

        notifier = Notifier(
            database,
            settings.notify,
            problems=problems,
            stop_job=job.cancel if job else None,
            follows=loop.follows if loop else None,
            job_pid=target.job_pid if target else None,
        )
        read_log = partial(read_page, max_gz_ratio=settings.follow.max_gz_ratio)
        server = Server(
            database,
            host=settings.host,
            port=settings.port,
            token=_token_of(settings),
            problems=notifier.problems,
            stats=loop.stats if loop else dict,
            unread=loop.unread if loop else list,
            read_log=read_log if loop else None,
            public_url=settings.notify.public_url,
        )
        _on_signals(stop_signals, stop)
        if stopping.is_set():
            return
        stack.enter_context(_sending(notifier, target, loop, database.label))
        server.start()
        stack.callback(server.stop)
        check_once = partial(check.check, notifier.alarm.tell_now, on_lost=stop)
        stack.enter_context(repeating("database check", check_once))
        if source:
            watcher = SettingsWatcher(source, settings, database, apply_settings)
            stack.enter_context(repeating("settings", watcher.look, wake=watcher.reload))
            _on_signals(reload_signals, lambda *_: watcher.reload.set())
        note = state_folder.noted(
            server.url, _address(database), paths, is_background=is_background
        )
        note_paths = stack.enter_context(note)
        if loop:
            fetch = partial(default_database.gather_history, database, host_name=settings.host_name)
            loop.before_new_paths = [note_paths] if location else [fetch, note_paths]
        if settings.retention_days is not None:
            prune = partial(drop_old_runs, database, settings.retention_days)
            stack.enter_context(repeating("retention", prune))
        log.info("serving %s from %s", server.url, database.label)
        with notifier.alarm.telling_of_errors():
            _wait(loop, stopping, partial(on_ready, server.url))
            check.raise_if_lost()


def _address(database: Database) -> str:
    """Names the database for other commands, which have another working folder."""
    label = database.label
    return label if database.is_shared else os.path.abspath(os.path.expanduser(label))


def _wait(
    loop: CollectorLoop | None, stopping: threading.Event, on_ready: Callable[[], None]
) -> None:
    # Garbage collection holds up alerts, so each pass is kept short and skips what was imported.
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    if loop is None:
        on_ready()
        stopping.wait()
    else:
        loop.run(on_ready)


@contextmanager
def _sending(
    notifier: Notifier, target: Target | None, loop: CollectorLoop | None, database: str
) -> Iterator[None]:
    """Nothing opens a job's database again, so its monitor stays for the last messages."""
    if loop and loop.restarter:
        loop.restarter.actions_are_done = notifier.actions_are_done
    notifier.start()
    with ExitStack() as stack:
        if target and target.job and target.issuer and loop:
            stack.callback(_warn_of_unsent, notifier, database)
            stack.enter_context(
                renewed(target.issuer, partial(_receipt, notifier, loop, target.job))
            )
        stack.callback(notifier.stop, DRAIN_SECONDS if target and target.job else 0)
        yield


def _receipt(notifier: Notifier, loop: CollectorLoop, job: RelayedJob) -> Receipt | None:
    has_ended = loop.has_ended
    with suppress(TrainmonError):
        tries = notifier.undelivered()
        if max(tries, default=0) >= FAILING_TRIES:
            return Receipt.LAPSED
        if tries or not has_ended:
            return Receipt.TELLING
        return Receipt.SUCCEEDED if job.status.code == 0 and not job.status.signal else Receipt.TOLD
    return None


def _warn_of_unsent(notifier: Notifier, database: str) -> None:
    with suppress(TrainmonError):
        if notifier.undelivered():
            log.warning(
                "not every message was sent; `trainmon serve --db %s` tries again", database
            )


def _token_of(settings: Settings) -> str | None:
    return settings.token.get_secret_value() if settings.token else None


def _on_signals(numbers: Sequence[int], handler: Callable[..., None]) -> None:
    for number in numbers:
        signal.signal(number, handler)
