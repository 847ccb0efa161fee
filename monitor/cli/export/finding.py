"""Finds the one run that the arguments mean, in files or in a database."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from monitor import state_folder
from monitor.cli import options
from monitor.cli.scan import SCRATCH, scanned
from monitor.cli.selection import is_named
from monitor.model.errors import TrainmonError
from monitor.model.values import MAX_STEP
from monitor.model.views import RunView
from monitor.settings import load_settings
from monitor.sources.finding.targets import is_there
from monitor.store.engine.database import Database
from monitor.store.runs import queries
from monitor.store.runs.overview import overview

_LISTED = 8


class _Candidate(NamedTuple):
    id: int
    name: str
    database: Database


@dataclass(frozen=True)
class Found:
    run: RunView
    database: Database
    inputs: Sequence[str]

    def protect(self, output: Path) -> None:
        for path in self.inputs:
            with suppress(OSError):
                if output.samefile(path):
                    raise TrainmonError(f"{output} is being read, so choose another --output")


@contextmanager
def found_run(
    arguments: list[str], wanted: str | None, db: str | None, config: Path | None
) -> Iterator[Found]:
    settings = load_settings(config, db=db)
    with ExitStack() as stack:
        if db is None and any(map(_is_path, arguments)):
            scan, scratch = stack.enter_context(
                scanned(settings.watched(arguments), settings, SCRATCH)
            )
            databases, inputs = [scratch], [file.path for file in scan.files]
            where = " ".join(arguments)
        else:
            if len(arguments) + (wanted is not None) > 1:
                raise TrainmonError("give one run's id or name, or paths that exist and no --db")
            wanted = arguments[0] if arguments else wanted
            inputs = [settings.db] if settings.db else _daemons_databases(config)
            databases = [
                stack.enter_context(closing(Database.open(each, create=False))) for each in inputs
            ]
            where = " and ".join(database.label for database in databases)
        run_id, _, database = _only(databases, wanted, where)
        with database.read() as connection:
            run = queries.run(connection, run_id)
        if run is None:
            raise TrainmonError(f"run {run_id} has just been pruned")
        yield Found(run, database, inputs)


def _is_path(argument: str) -> bool:
    return os.sep in argument or is_there(argument)


def _daemons_databases(config: Path | None) -> list[str]:
    known = sorted({note.database for note in state_folder.running_daemons()})
    return known or [options.database_for(config, None)]


def _only(databases: list[Database], wanted: str | None, where: str) -> _Candidate:
    number = int(wanted) if wanted and wanted.isdecimal() and len(wanted) < 17 else MAX_STEP
    every, by_id = [], []
    for database in databases:
        with database.read() as connection:
            runs = [_Candidate(r["id"], r["name"], database) for r in overview(connection)["runs"]]
            survivor = queries.surviving_id(connection, number)
        every += runs
        by_id += [run for run in runs if run.id == survivor]
    matches = by_id or [run for run in every if wanted is None or is_named(run.name, wanted)]
    if len(matches) == 1:
        return matches[0]
    if not every:
        raise TrainmonError(f"{where}: no run found")
    if not matches:
        raise TrainmonError(f"no run matches {wanted} in {where}; there are {_listing(every)}")
    if len({run.database for run in matches}) > 1:
        raise TrainmonError(f"runs match in each of {where}: choose one with --db")
    raise TrainmonError(f"choose one run by its id with --run: {_listing(matches)}")


def _listing(runs: list[_Candidate]) -> str:
    more = f" and {len(runs) - _LISTED:,} more" if len(runs) > _LISTED else ""
    return ", ".join(f"{run.id} ({run.name})" for run in runs[:_LISTED]) + more
