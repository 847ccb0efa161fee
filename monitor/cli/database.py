"""`trainmon prune` and `trainmon db copy`."""

from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import cache
from typing import Annotated

from typer import Argument, Option

from monitor.cli.options import Config, Db, database_for
from monitor.model.errors import TrainmonError


def prune(
    older_than: Annotated[
        str,
        Option("--older-than", metavar="AGE", help="Such as 30d or 12h; a bare number is days."),
    ],
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would go.")] = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """Drop runs that ended long ago from the database."""
    from monitor.cli.display.page import Page
    from monitor.cli.display.words import counted, local_time
    from monitor.model.values import utc_text
    from monitor.store.engine.database import Database
    from monitor.store.runs.prune import prune as drop_old

    before = _ago(older_than)
    with closing(Database.open(database_for(config, db), create=False)) as database:
        old = drop_old(database, before=before, dry_run=dry_run)
    page = Page()
    for run in old:
        facts = f"{run.state} {local_time(utc_text(run.moved_at))}"
        page.say(f"{run.name}: {facts}, {counted(run.records, 'record')}", lead=f"{run.id:>5}  ")
    verb = "Would drop" if dry_run else "Dropped"
    page.say(f"{verb} {counted(len(old), 'run')} from {database.label}")
    page.show()


def copy(
    source: Annotated[str, Argument(metavar="FILE", help="A SQLite file; it is kept.")],
    target: Annotated[str, Argument(metavar="URL", help="An empty postgresql:// database.")],
    config: Config = None,
) -> None:
    """Copy a SQLite history into PostgreSQL, whole."""
    from rich.console import Console

    from monitor.cli.display.words import counted
    from monitor.cli.messages import harmless
    from monitor.settings import load_settings
    from monitor.sources.volumes import volume_of
    from monitor.store.engine.database import Database, is_postgres_url
    from monitor.store.fleet import transfer

    if is_postgres_url(source) or not is_postgres_url(target):
        raise TrainmonError("give a SQLite file first, and then a postgresql:// URL")
    settings = load_settings(config)

    @cache
    def volume_for(folder: str, host: str | None) -> str:
        return settings.volume or volume_of(folder, host or settings.host_name)

    # Exclusive, since what a running collector wrote after this would be left behind.
    with (
        closing(Database.open(source, exclusive=True, create=False)) as origin,
        closing(Database.open(target)) as destination,
        Console(stderr=True).status("Copying") as status,
    ):
        counts = transfer.copy(
            origin,
            destination,
            volume_for,
            lambda table, rows: status.update(f"Copying {table}: {rows:,}"),
        )
    runs, alerts = counted(counts["runs"], "run"), counted(counts["alerts"], "alert")
    records = counted(counts["record_rows"], "record")
    print(harmless(f"Copied {runs}, {records} and {alerts} to {destination.label}"))


def _ago(age: str) -> float:
    from monitor.cli.remote import times

    now = datetime.now(UTC)
    if age.strip() == "0":
        return now.timestamp()
    for written in (age, f"{age}d"):
        with suppress(TrainmonError):
            return now.timestamp() - (times.after(written, now) - now).total_seconds()
    raise TrainmonError(f"--older-than takes an age such as 30d or 12h, not {age!r}")
