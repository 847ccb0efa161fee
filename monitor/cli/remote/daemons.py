"""What the commands that talk to daemons share."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from typer import Exit

from monitor.cli.display.page import Page, styled
from monitor.client.daemons import DaemonClients
from monitor.client.http import Client
from monitor.model.errors import TrainmonError

Items = dict[Client, list[Any]]
"""Runs, alerts or silences, by the daemon that has them."""

log = logging.getLogger(__name__)


class Daemons(DaemonClients):
    def find(self, noun: str, ids: Sequence[int], *, same_by: Sequence[str] = ()) -> Items:
        """The alerts or silences with those ids, which count from 1 in every database.

        An id may be found on several daemons only if its items agree in the fields `same_by`.
        """
        known = self.ask(lambda client: {each["id"]: each for each in client.list_all(f"{noun}s")})
        if self.problems:
            raise TrainmonError(f"{self.problems[0]}; or choose another daemon with --url")
        found: Items = {}
        for wanted in dict.fromkeys(ids):
            held = {client: items[wanted] for client, items in known.items() if wanted in items}
            if not held:
                raise TrainmonError(f"there is no {noun} {wanted}")
            variants = {tuple(item[field] for field in same_by) for item in held.values()}
            if len(variants if same_by else held) > 1:
                urls = " and ".join(client.url for client in held)
                raise TrainmonError(f"{urls} each have {noun} {wanted}: choose one with --url")
            for client, item in held.items():
                found.setdefault(client, []).append(item)
        return found

    def introduce(self, page: Page, client: Client) -> None:
        """Says whose answer follows, where there is more than one daemon."""
        if len(self._watching) > 1:
            watching = self._watching[client.url]
            line = styled((client.url, "bold"), (f"  {watching or ''}", "dim"))
            line.truncate(page.width, overflow="ellipsis")
            page.gap()
            page.say(line)


@contextmanager
def connected(url: str | None, token: str | None, config: Path | None) -> Iterator[Daemons]:
    """Ends the command with exit code 2 if what it printed leaves a daemon out."""
    with closing(Daemons(url, token, config)) as daemons:
        yield daemons
    for problem in daemons.problems:
        log.error("%s", problem)
    if daemons.problems:
        raise Exit(2)


def print_json(key: str, found: Items) -> None:
    items = [item | {"daemon": client.url} for client in found for item in found[client]]
    print(json.dumps({key: items}, indent=2))
