"""Fetches part of a run's log from its daemon, and prints it."""

import logging
from pathlib import PurePosixPath
from typing import Any

from monitor.cli.messages import harmless
from monitor.cli.remote.daemons import Daemons
from monitor.cli.selection import is_chosen, is_named
from monitor.client.http import Client
from monitor.model.errors import TrainmonError

_END = 2**53
_NAMES_LISTED = 10

log = logging.getLogger(__name__)


def find_run(daemons: Daemons, wanted: str) -> tuple[Client, int]:
    answers = daemons.ask(lambda client: client.get("overview", "runs")["runs"])
    found = [
        (client, run)
        for client, runs in answers.items()
        for run in runs
        if is_chosen(run["id"], run["name"], [wanted])
    ]
    if not found:
        raise TrainmonError("; ".join([f"no run matches {wanted}", *daemons.problems]))
    (client, run), *others = found
    if others:
        names = ", ".join(f"{each['name']} (id {each['id']})" for _, each in found[:_NAMES_LISTED])
        remedy = "give an id" if all(other is client for other, _ in others) else "give --url"
        raise TrainmonError(f"{wanted} matches {len(found)} runs, so {remedy}: {names}")
    return client, run["id"]


def fetch(
    client: Client,
    run_id: int,
    file: str | None,
    limit: int,
    step: int | None,
    attempt: int | None,
    search: str | None,
) -> dict[str, Any]:
    def ask(**query: Any) -> list[dict[str, Any]]:
        logs: list[dict[str, Any]] = client.get(f"runs/{run_id}/logs", "logs", **query)["logs"]
        if not logs:
            raise TrainmonError(f"run {run_id} has no console log")
        return logs

    log_id = None if file is None else _log_named(file, ask())
    end = _END if step is None and search is None else None
    [page] = ask(log=log_id, step=step, attempt=attempt, search=search, before=end, limit=limit)
    # The daemon searches a large log a part at a time.
    while search is not None and page.get("after") and (left := limit - len(page["lines"])):
        [more] = ask(log=page["id"], search=search, after=page["after"], limit=left)
        page = more | {key: page[key] + more.get(key, []) for key in ("lines", "offsets")}
    return page


def show(page: dict[str, Any], step: int | None, *, is_search: bool) -> None:
    """The lines go to standard output, and all that is said of them to standard error."""
    if page.get("problem"):
        log.warning("%s", page["problem"])
    elif step is not None:
        log.info("%s, around step %d", page["file"], page["step"])
    marked = page["offsets"].index(page["marked"]) if page.get("marked") is not None else None
    for index, line in enumerate(page["lines"]):
        margin = "" if marked is None else "> " if index == marked else "  "
        print(margin + harmless(line))
    if is_search and not page["lines"]:
        log.info("no line of %s matches", page["file"])
    elif is_search and page.get("after"):
        log.info("more lines may match: raise --lines")


def _log_named(name: str, logs: list[dict[str, Any]]) -> int:
    for each in logs:
        if is_named(each["file"], name) or is_named(PurePosixPath(each["file"]).name, name):
            return int(each["id"])
    raise TrainmonError(f"the run has no log {name}, only {', '.join(e['file'] for e in logs)}")
