"""Runs and alerts from a running daemon."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast
from urllib.parse import quote

from monitor.library.runs import Alert, Run
from monitor.model.errors import TrainmonError

if TYPE_CHECKING:
    from monitor.client.http import Client
    from monitor.model.views import SeriesView

MAX_POINTS = 1_000_000
"""The API would thin a longer series."""

_T = TypeVar("_T")


def connect(url: str | None = None, token: str | None = None) -> Connection:
    """Finds the daemon as `trainmon status` does: at `url` or TRAINMON_URL, or on this machine.

    The token defaults to TRAINMON_TOKEN or that of the settings file. Raises TrainmonError if no
    daemon answers.
    """
    return Connection(url, token)


class Connection:
    """Each call asks afresh. Several daemons on this machine are seen as one."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        from monitor.client.daemons import DaemonClients

        self._daemons = DaemonClients(url or os.environ.get("TRAINMON_URL"), token, None)
        self._ask(lambda client: client.get("runs", "runs", limit=1))

    def runs(self) -> list[Run]:
        """All runs, oldest first."""
        found = self._ask(lambda client: client.list_all("runs"))
        return [_run(client, view) for client, views in found.items() for view in views]

    def run(self, name_or_id: str | int) -> Run:
        """The run with that name, or else that id. Raises TrainmonError unless there is one."""
        found = self._ask(lambda client: client.get("overview", "runs")["runs"])
        matches = [
            (client, row["id"])
            for client, rows in found.items()
            for row in rows
            if row["name"] == name_or_id
        ]
        if not matches and str(name_or_id).isdecimal():
            # The daemon is asked, since the id of a run that was merged into another still works.
            by_id = ((client, client.find(f"runs/{name_or_id}", "id")) for client in found)
            matches = [(client, view["id"]) for client, view in by_id if view]
        if not matches:
            raise TrainmonError(f"there is no run {name_or_id!r}")
        if len(matches) > 1:
            places = ", ".join(f"{run_id} at {client.url}" for client, run_id in matches)
            raise TrainmonError(f"several runs match {name_or_id!r}: {places}")
        [(client, run_id)] = matches
        return _run(client, client.get(f"runs/{run_id}", "id"))

    def alerts(self) -> list[Alert]:
        """All alerts, firing or resolved, oldest first."""
        found = self._ask(lambda client: client.list_all("alerts"))
        return [Alert(view) for views in found.values() for view in views]

    def close(self) -> None:
        self._daemons.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, question: Callable[[Client], _T]) -> dict[Client, _T]:
        answers = self._daemons.ask(question)
        for problem in self._daemons.problems:
            warnings.warn(problem, stacklevel=3)
        return answers


def _run(client: Client, view: dict[str, Any]) -> Run:
    return Run(view, partial(_series, client, view))


def _series(client: Client, run: dict[str, Any], name: str) -> SeriesView | None:
    if name in run["metrics"] and run["metrics"][name]["count"] > MAX_POINTS:
        raise TrainmonError(f"{name} has over {MAX_POINTS:,} values: use `trainmon export`")
    route = f"runs/{run['id']}/metrics/{quote(name, safe='')}"
    return cast("SeriesView | None", client.find(route, "steps", max_points=MAX_POINTS))
