"""The daemons' runs at one moment, and a screen that keeps showing them."""

import signal
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn, cast

from rich.live import Live
from rich.text import Text

from monitor.cli.display import words
from monitor.cli.display.page import Page, open_console
from monitor.cli.display.runs import Row, add_runs, tally, urgency
from monitor.cli.display.sparkline import Curve
from monitor.cli.remote.daemons import Daemons, Items
from monitor.cli.selection import is_chosen
from monitor.client.http import Client
from monitor.model.errors import TrainmonError
from monitor.model.values import LOSS

if TYPE_CHECKING:
    from monitor.api.routes.overview import Overview
    from monitor.store.runs.overview import RunBrief

REFRESH_SECONDS = 2.0
_CURVES_AT_ONCE = 200
_LINES_ROUND_A_TABLE = 5


class Board:
    def __init__(self, daemons: Daemons, wanted: Sequence[str]) -> None:
        self._daemons, self._wanted = daemons, wanted
        self._overviews = daemons.ask(self._overview)
        # Its runs would look as they did when it stopped reading.
        daemons.problems += [
            f"{client.url} is not healthy, so its runs may be out of date: {problem}"
            for client in self._overviews
            if (problem := client.health_problem())
        ]
        runs = [run for overview in self._overviews.values() for run in overview["runs"]]
        for each in wanted:
            if not any(is_chosen(run["id"], run["name"], [each]) for run in runs):
                raise TrainmonError("; ".join([f"no run matches {each}", *daemons.problems]))

    def is_firing(self) -> bool:
        return any(
            overview["monitor_alerts"] or any(run["firing"] for run in overview["runs"])
            for overview in self._overviews.values()
        )

    def whole_runs(self) -> Items:
        return {
            client: [run for run in client.list_all("runs") if self._is_wanted(run)]
            for client in self._overviews
        }

    def draw(self, page: Page, height: int | None = None) -> None:
        shown = {
            client: overview
            for client, overview in self._overviews.items()
            if overview["runs"] or overview["monitor_alerts"] or not self._wanted
        }
        most = height and max(height // len(shown) - _LINES_ROUND_A_TABLE, 1)
        for client, overview in shown.items():
            self._daemons.introduce(page, client)
            for summary in overview["monitor_alerts"]:
                page.say(summary, lead=("trainmon itself: ", "bold red"), hang="  ")
            if not self._wanted:
                _add_unread(page, overview)
            runs = overview["runs"]
            if not runs:
                page.say("No runs yet. One shows as soon as a watched file holds a training log.")
                continue
            add_runs(page, _rows(client, runs[:most]))
            if most and len(runs) > most:
                page.say((f"… and {len(runs) - most:,} more", "dim"))
            if len(runs) > 1:
                page.say((tally([run["state"] for run in runs]), "dim"))

    def _is_wanted(self, run: "RunBrief") -> bool:
        return is_chosen(run["id"], run["name"], self._wanted)

    def _overview(self, client: Client) -> "Overview":
        overview = cast("Overview", client.get("overview", "monitor_alerts"))
        runs = filter(self._is_wanted, overview["runs"])
        # A question about some runs is not one about the monitor.
        own = [] if self._wanted else overview["monitor_alerts"]
        return {**overview, "runs": sorted(runs, key=urgency), "monitor_alerts": own}


def keep_showing(daemons: Daemons, wanted: Sequence[str]) -> NoReturn:
    """Until Ctrl-C, outlasting a daemon's restart. A pipe gets the table each time it changes."""
    console = open_console()
    redraws = console.is_terminal and not console.is_dumb_terminal
    before = None
    # Leave by an exception, so that the screen is put back.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with Live(console=console, screen=redraws, auto_refresh=False, redirect_stdout=False) as live:
        while True:
            page = Page(console)
            try:
                Board(daemons, wanted).draw(page, console.height - 2 if redraws else None)
                problems = daemons.problems
            except TrainmonError as error:
                problems = [str(error)]
            for problem in problems:
                page.say((problem, "bold red"))
            page.gap()
            if redraws:
                clock = time.strftime("%H:%M:%S")
                page.say((words.listed([clock, "Ctrl-C to leave"]), "dim"))
                live.update(Text("\n").join(page.lines), refresh=True)
            elif page.lines != before:
                before = page.lines
                page.show()
            time.sleep(REFRESH_SECONDS)


def _add_unread(page: Page, overview: "Overview") -> None:
    if unread := overview.get("unread"):
        others = overview["unread_count"] - 1
        more = f" ({others:,} more: see `trainmon doctor`)" if others else ""
        what = f"{words.short_path(unread[0]['path'])}: {unread[0]['reason']}{more}"
        page.say(what, lead=("Not watched: ", "bold yellow"), hang="  ")


def _rows(client: Client, runs: Sequence["RunBrief"]) -> list[Row]:
    curves = {}
    for start in range(0, len(runs), _CURVES_AT_ONCE):
        ids = [run["id"] for run in runs[start : start + _CURVES_AT_ONCE]]
        for line in client.get("sparklines", "sparklines", run_id=ids)["sparklines"]:
            if line["metric"] == LOSS:
                curves[line["run_id"]] = Curve.of(line["steps"], line["values"])
    return [Row(run, curves.get(run["id"]), words.ago(run["updated_at"])) for run in runs]
