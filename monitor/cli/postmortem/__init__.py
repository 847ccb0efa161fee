"""The report that `trainmon scan` ends with."""

from collections.abc import Sequence
from typing import cast

from monitor.cli.display import words
from monitor.cli.display.page import Page
from monitor.cli.display.runs import CURVE_WIDTH, Row, add_runs, tally, urgency
from monitor.cli.postmortem.curves import load_curve
from monitor.cli.postmortem.report import add_report
from monitor.model.values import LOSS
from monitor.model.views import RunBasics, RunView
from monitor.store.engine.database import Database
from monitor.store.runs.overview import FiringBrief, RunBrief

ALL_IN_FULL = 3
"""Of more runs than this, only those with an alert get a report."""
MAX_REPORTS = 20


def print_postmortems(runs: Sequence[RunView], database: Database) -> None:
    page = Page()
    runs = sorted(runs, key=lambda run: (not run["alerts"], urgency(_brief(run))))
    in_full = runs if len(runs) <= ALL_IN_FULL else [run for run in runs if run["alerts"]]
    with database.read() as connection:
        if len(runs) > 1:
            losses = (load_curve(connection, run, LOSS, 8 * CURVE_WIDTH) for run in runs)
            add_runs(page, list(map(Row, map(_brief, runs), losses)))
            page.gap()
            page.say(tally([run["state"] for run in runs]), f". {_verdict(runs)}")
        for run in in_full[:MAX_REPORTS]:
            add_report(page, run, connection, ruled=len(runs) > 1)
    if len(in_full[:MAX_REPORTS]) < len(runs):
        page.gap()
        page.say(("For any other run's report, scan its own folder or file.", "dim"))
    page.show()


def _verdict(runs: Sequence[RunView]) -> str:
    troubled = sum(bool(run["alerts"]) for run in runs)
    noted = sum(bool(run["notes"]) for run in runs)
    alerts = f"{words.counted(troubled, 'run')} had alerts." if troubled else "No alert fired."
    if doubted := sum(bool(run["doubt"]) for run in runs):
        alerts += f" The health of {words.counted(doubted, 'run')} is unknown."
    if noted and len(runs) > ALL_IN_FULL:
        return f"{alerts} `trainmon doctor` has notes on {words.counted(noted, 'run')}."
    return alerts


def _brief(run: RunView) -> RunBrief:
    loss = run["metrics"].get(LOSS)
    basics = {name: value for name, value in run.items() if name in RunBasics.__annotations__}
    return RunBrief(
        **cast(RunBasics, basics),
        loss=loss["last"] if loss else None,
        firing=[
            FiringBrief(
                kind=each["kind"],
                severity=each["severity"],
                acked=bool(each["acked_at"]),
                rule=each["rule"],
            )
            for each in run["alerts"]
            if each["state"] == "firing"
        ],
        notes=[note["text"] for note in run["notes"]],
    )
