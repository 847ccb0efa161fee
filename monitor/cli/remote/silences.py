"""Adds, ends and shows silences."""

import logging
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from monitor.cli.display import words
from monitor.cli.display.page import Column, Page
from monitor.cli.remote.daemons import Daemons, Items
from monitor.cli.selection import is_named
from monitor.client.http import Client
from monitor.model.alerts import Kind
from monitor.model.views import SilenceView

_COLUMNS = (
    Column("ID", "right"),
    Column("RUN", shrinks_to=16),
    Column("KIND"),
    Column("LEFT", "right"),
    Column("UNTIL", spare=2),
    Column("COMMENT", spare=1, shrinks_to=12),
)

log = logging.getLogger(__name__)


def add(daemons: Daemons, run: str | None, kind: Kind | None, end: datetime, comment: str) -> Items:
    """On every daemon, since a run that it is meant for may yet start under any."""
    names: list[str] = []

    def add_to(client: Client) -> list[SilenceView]:
        if run is not None:
            names.extend(each["name"] for each in client.get("overview", "runs")["runs"])
        body = {"run": run, "kind": kind, "until": end.isoformat(), "comment": comment}
        return [client.post("silences", body)]

    added = daemons.ask(add_to)
    if run is not None and not any(is_named(name, run) for name in names):
        log.warning("no run has a name like %s yet", run)
    return added


def in_force(daemons: Daemons) -> Items:
    return daemons.ask(lambda client: client.list_all("silences"))


def remove(daemons: Daemons, ids: Sequence[int]) -> Items:
    ended = daemons.find("silence", ids, same_by=("run", "kind", "until"))
    for client, silences in ended.items():
        for silence in silences:
            client.delete(f"silences/{silence['id']}")
    return ended


def show(
    daemons: Daemons, found: Items, describe: Callable[[Page, list[SilenceView]], None]
) -> None:
    page = Page()
    for client, silences in found.items():
        daemons.introduce(page, client)
        describe(page, silences)
    page.show()


def say_added(page: Page, silences: list[SilenceView]) -> None:
    for silence in silences:
        until = words.local_time(silence["until"])
        page.say(f"Silence {silence['id']} mutes {_scope(silence)} until {until}.")


def say_ended(page: Page, silences: list[SilenceView]) -> None:
    for silence in silences:
        page.say(f"Silence {silence['id']} no longer mutes {_scope(silence)}.")


def tabulate(page: Page, silences: list[SilenceView]) -> None:
    if silences:
        page.table(_COLUMNS, [_cells(silence) for silence in silences])
    else:
        page.say("No silence is in force. Add one with `trainmon silence 2h --run NAME`.")


def _scope(silence: SilenceView) -> str:
    return f"{silence['kind'] or 'all'} alerts of {silence['run'] or 'every run'}"


def _cells(silence: SilenceView) -> list[str]:
    left = datetime.fromisoformat(silence["until"]) - datetime.now(UTC)
    return [
        str(silence["id"]),
        silence["run"] or "(all)",
        silence["kind"] or "(all)",
        words.duration(max(left.total_seconds(), 0)),
        words.local_time(silence["until"]),
        silence["comment"],
    ]
