"""`trainmon scan`."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import typer

from monitor.cli import options
from monitor.model.errors import TrainmonError

if TYPE_CHECKING:
    from monitor.pipeline.scan import Scan
    from monitor.settings import Settings
    from monitor.store.engine.database import Database

BAR_BYTES = 20 * 2**20
SCRATCH = ":memory:"


def scan(
    paths: options.Paths = None,
    as_json: options.Json = False,
    db: options.Db = None,
    config: options.Config = None,
    stall_after: options.StallAfter = None,
) -> None:
    """Read files at rest, once. Exit 0 if no alert fired, 1 if one did, 2 for unusable input."""
    from monitor.pipeline.skips import Skips
    from monitor.settings import load_settings

    settings = load_settings(config, stall_after=stall_after)
    watched = settings.watched(paths)
    with scanned(watched, settings, db or SCRATCH) as (found, database):
        if not found.runs:
            raise TrainmonError(_why_nothing(watched, found))
        troubles = [skip for skip in found.skipped if skip.trouble]
        warnings = Skips(aloud=True)
        for skip in troubles:
            warnings.notice(skip)
        if as_json:
            print(json.dumps({"runs": found.runs}, indent=2))
        else:
            from monitor.cli.postmortem import print_postmortems

            print_postmortems(found.runs, database)
    if {skip.path for skip in troubles} & set(map(os.path.abspath, watched)):
        raise typer.Exit(2)
    if any(run["alerts"] for run in found.runs):
        raise typer.Exit(1)


@contextmanager
def scanned(
    paths: list[str], settings: "Settings", location: str
) -> Iterator[tuple["Scan", "Database"]]:
    from monitor.daemon.membership import membership
    from monitor.pipeline import scan as pipeline
    from monitor.sources.finding.targets import is_there
    from monitor.store.engine.database import Database

    for path in paths:
        if not is_there(path):
            raise TrainmonError(f"{path}: no such file or folder")
    with closing(Database.open(location, exclusive=True)) as database:
        with membership(database, settings, None) as ownership, _progress_bar() as on_progress:
            found = pipeline.scan(paths, settings, database, ownership, on_progress)
        yield found, database


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda read, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Reading", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", visible=False)
        yield lambda read, total: bar.update(
            task, completed=read, total=total, visible=total > BAR_BYTES
        )


def _why_nothing(paths: list[str], found: "Scan") -> str:
    skips = [skip for skip in found.skipped if skip.trouble] or found.skipped
    if len(skips) == 1:
        return f"{skips[0].path}: {skips[0].reason}"
    where = " ".join(paths)
    return f"{where}: no training log, metrics or config found; `trainmon doctor` says why"
