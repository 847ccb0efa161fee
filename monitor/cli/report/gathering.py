"""Makes one report of all that this user's daemons know, or knew before they ended."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import cast

from sqlalchemy.exc import DBAPIError

from monitor import state_folder
from monitor.cli.selection import is_chosen
from monitor.client.daemons import DaemonClients
from monitor.model.durations import seconds_in
from monitor.model.errors import TrainmonError
from monitor.model.paths import is_within
from monitor.model.report import Report, ReportedRun, summarize
from monitor.settings import load_settings
from monitor.store.engine.database import Database
from monitor.store.engine.tables import LIVE_STATES
from monitor.store.runs import run_copy
from monitor.store.runs.report import report

log = logging.getLogger(__name__)


def gather(
    wanted: list[str],
    since: str,
    url: str | None,
    token: str | None,
    db: str | None,
    config: Path | None,
) -> tuple[Report, bool]:
    """Also says whether every daemon answered, and is healthy."""
    now, problems, reports = time.time(), [], []
    start, running = max(0.0, now - seconds_in(since)), state_folder.running_daemons()
    if not db and (url or running):
        with closing(DaemonClients(url, token, config)) as daemons:
            answers = daemons.ask(lambda each: each.get("report", "runs", since=since, run=wanted))
            reports += cast(list[Report], list(answers.values()))
            problems = daemons.problems + [
                f"{client.url} is not healthy, so its runs may be out of date: {problem}"
                for client in answers
                if (problem := client.health_problem())
            ]
    elif db := load_settings(config, db=db).db:
        with closing(Database.open(db, create=False)) as database, database.read() as connection:
            reports.append(report(connection, start, now, wanted, also_idle=True))
    if not (url or db):
        reports += _left_behind({note.database for note in running}, start, now, wanted)
    if not reports:
        raise TrainmonError(
            f"no daemon has run here in the last {since}: start one with `trainmon start PATH`, "
            "or give --url or --db"
        )
    runs = _distinct(reports)
    for each in wanted:
        if not any(is_chosen(run["id"], run["name"], [each]) for run in runs):
            raise TrainmonError("; ".join([f"no run matches {each}", *problems]))
    for problem in problems:
        log.error("%s", problem)
    alerts = dict.fromkeys(alert for each in reports for alert in each["monitor_alerts"])
    return summarize(runs, alerts, start, now), not problems


def _left_behind(in_use: set[str], since: float, now: float, wanted: list[str]) -> Iterator[Report]:
    """The monitor of `trainmon run` ends with its job, which is just what a report is about."""
    folder = state_folder.folder("databases")
    written = {path: _last_written(path) for path in folder.glob("*.db") if str(path) not in in_use}
    for path in sorted(written, key=written.__getitem__, reverse=True):
        if written[path] < since:
            return
        try:
            with run_copy.looking_at(path) as connection:
                found = report(connection, since, now, wanted, also_idle=True)
        except (DBAPIError, ValueError) as error:
            log.warning("%s is left out: %s", path, getattr(error, "orig", error))
            continue
        for run in found["runs"]:
            if run["state"] in LIVE_STATES:
                run["summary"] = f"{run['summary']} No daemon here is watching it now.".strip()
        yield found


def _last_written(database: Path) -> float:
    files = (database, Path(f"{database}-wal"))
    return max((file.stat().st_mtime for file in files if file.exists()), default=0.0)


def _distinct(reports: list[Report]) -> list[ReportedRun]:
    """A run may be in two databases, and a job known both to a `watch` and to `trainmon run`."""
    runs: list[ReportedRun] = []
    for each in reports:
        known = {(run["folder"], run["name"]) for run in runs}
        runs += [run for run in each["runs"] if (run["folder"], run["name"]) not in known]
    jobs = str(state_folder.folder().absolute() / "jobs")
    watched = {run["job_id"] for run in runs if not is_within(run["folder"], jobs)} - {None}
    return [
        run for run in runs if not (is_within(run["folder"], jobs) and run["job_id"] in watched)
    ]
