"""Adds, ends and shows silences."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime

from monitor.cli.display import words
from monitor.cli.display.page import Column, Page
from monitor.cli.remote.client import Client
from monitor.cli.remote.daemons import Daemons
from monitor.cli.selection import is_named
from monitor.model.alerts import Kind
from monitor.model.views import SilenceView

Found = dict[Client, list[SilenceView]]

_COLUMNS = (
    Column("ID", "right"),
    Column("RUN", shrinks_to=16),
    Column("KIND"),
    Column("LEFT", "right"),
    Column("UNTIL", spare=2),
    Column("COMMENT", spare=1, shrinks_to=12),
)

log = logging.getLogger(__name__)


def add(daemons: Daemons, run: str | None, kind: Kind | None, end: datetime, comment: str) -> Found:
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


def remove(daemons: Daemons, ids: Sequence[int]) -> Found:
    ended: Found = {}
    for silence_id, client in daemons.holders("silence", ids).items():
        matching = [each for each in client.list_all("silences") if each["id"] == silence_id]
        client.delete(f"silences/{silence_id}")
        ended.setdefault(client, []).extend(matching)
    return ended


def show(daemons: Daemons, found: Found, verb: str | None) -> None:
    """With a verb, says what was done to each; with none, lists them."""
    page = Page()
    for client, silences in found.items():
        daemons.introduce(page, client)
        if verb is not None:
            for silence in silences:
                page.say(f"{verb} silence {silence['id']}: {_scope(silence)}.")
        elif silences:
            page.table(_COLUMNS, [_cells(silence) for silence in silences])
        else:
            page.say("No silence is in force. Add one with `trainmon silence 2h --run NAME`.")
    page.show()


def _scope(silence: SilenceView) -> str:
    kinds, runs = silence["kind"] or "all", silence["run"] or "every run"
    return f"{kinds} alerts of {runs}, until {words.local_time(silence['until'])}"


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
