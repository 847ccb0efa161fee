"""`trainmon start`, `add`, `remove` and `stop`. Run as a module, this is the daemon itself."""

import logging
import os
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from monitor.cli import options
from monitor.cli.messages import log_to_stderr
from monitor.model.errors import TrainmonError

if TYPE_CHECKING:
    from monitor.daemon.background import Plan
    from monitor.settings import Settings

SomePaths = Annotated[list[str], Argument(metavar="PATH...", help="Files, folders and globs.")]

log = logging.getLogger("monitor.cli.background")


def start(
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
    """Start your background daemon on this host, and print its URL.

    It remembers its paths and options, so a bare `trainmon start` goes on as before.
    """
    from monitor.cli.watch import report_start
    from monitor.daemon import background
    from monitor.daemon.background import Plan
    from monitor.sources.jobs.slurm import is_installed

    given = {"db": db, "host": host, "port": port, "token": token, "webhook": webhook}
    given |= {"slack": slack, "poll": poll or None}
    flags = {k: v for k, v in {**given, "stall_after": stall_after}.items() if v not in (None, [])}
    if db and "://" not in db and db != ":memory:":
        flags["db"] = _absolute([db])[0]
    named = str(config) if config else os.environ.get("TRAINMON_CONFIG")
    with background.locked():
        before = Plan.load()
        old = before or Plan(folder=os.getcwd())
        plan = Plan(
            list(dict.fromkeys([*old.paths, *_absolute(paths or [])])),
            _absolute([named])[0] if named else old.config,
            old.flags | flags,
            old.slurm or slurm,
            os.getcwd() if named and _absolute([named]) != [old.config] else old.folder,
        )
        settings = _settings_of(plan)
        plan.slurm |= before is None and not _paths_of(plan, settings) and is_installed()
        note = background.running()
        if note and (
            pid or (plan.config, plan.flags, plan.slurm) != (old.config, old.flags, old.slurm)
        ):
            raise TrainmonError(
                f"the daemon at {note.url} is running with other options: `trainmon stop` it first"
            )
        plan.save()
        if note is None:
            try:
                note = background.launch(plan, pid)
            except TrainmonError:
                background.forget_plan()
                if before is not None:
                    before.save()
                raise
        elif plan.paths != old.paths:
            background.pass_on_paths(note, set(plan.paths).issubset)
        background.wait_until_healthy(note)
        report_start(
            settings.following_slurm() if plan.slurm else settings, _paths_of(plan, settings)
        )
    log.info("the daemon's own log is %s", background.log_file())
    print(note.url)


def add(paths: SomePaths, config: options.Config = None) -> None:
    """Have the background daemon watch more paths."""
    from monitor.daemon import background
    from monitor.sources.finding.targets import is_there

    new = _absolute(paths)
    with background.locked():
        plan = background.Plan.load() or background.Plan(folder=os.getcwd())
        plan.paths = list(dict.fromkeys([*plan.paths, *new]))
        plan.save()
        if note := background.running():
            background.pass_on_paths(note, set(new).issubset)
    for path in new if note else ():
        log.info("watching %s%s", path, "" if is_there(path) else " (not there yet)")
    if note is None:
        log.warning("saved, but no background daemon is running: `trainmon start` starts it")


def remove(paths: SomePaths, config: options.Config = None) -> None:
    """Have the background daemon stop watching paths. Their runs keep their history."""
    from monitor.daemon import background

    unwanted = _absolute(paths)
    with background.locked():
        plan = background.Plan.load() or background.Plan()
        listed = _paths_of(background.Plan(folder=plan.folder), _settings_of(plan))
        for path in unwanted:
            if path in listed:
                raise TrainmonError(f"{path} is listed in the settings file: take it out there")
            if path not in plan.paths:
                watched = ", ".join(plan.paths) or "none"
                raise TrainmonError(f"{path} is not one of the paths that were added ({watched})")
        plan.paths = [path for path in plan.paths if path not in unwanted]
        plan.save()
        if note := background.running():
            background.pass_on_paths(note, set(unwanted).isdisjoint)
    log.info("no longer watching %s", ", ".join(unwanted))


def stop(
    forget: Annotated[bool, Option("--forget", help="Also forget its paths and options.")] = False,
    config: options.Config = None,
) -> None:
    """Stop the background daemon. Its history stays."""
    from monitor.daemon import background

    with background.locked():
        if note := background.running():
            background.stop(note)
        if forget:
            background.forget_plan()
    log.info("%s", f"stopped {note.url}" if note else "no background daemon is running here")


def _absolute(paths: list[str]) -> list[str]:
    if not all(paths):
        raise TrainmonError("an empty path names nothing")
    return [os.path.abspath(os.path.expanduser(path)) for path in paths]


def _settings_of(plan: "Plan") -> "Settings":
    from monitor.settings import load_settings

    return load_settings(plan.config, **plan.flags)


def _paths_of(plan: "Plan", settings: "Settings") -> list[str]:
    listed = settings.watched(None, may_be_none=True)
    in_file = [os.path.normpath(os.path.join(plan.folder, path)) for path in listed]
    return list(dict.fromkeys([*in_file, *plan.paths]))


def _be_the_daemon(job_pid: int | None) -> None:
    from monitor.cli.watch import follow
    from monitor.daemon.background import Plan
    from monitor.settings_source import SettingsSource

    plan = Plan.load() or Plan()
    follow(
        SettingsSource(plan.config, **plan.flags),
        lambda settings: _paths_of(Plan.load() or plan, settings),
        job_pid,
        slurm=plan.slurm,
        is_background=True,
    )


if __name__ == "__main__":
    log_to_stderr(with_time=True)
    try:
        _be_the_daemon(int(sys.argv[1]) or None)
    except TrainmonError as error:
        log.error("%s", error)
        sys.exit(2)
