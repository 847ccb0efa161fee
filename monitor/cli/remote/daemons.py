"""Which daemons a command talks to: the one at `--url`, or else all those on this machine."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from typer import Exit

from monitor import state_folder
from monitor.cli.display.page import Page, styled
from monitor.cli.remote.client import Client
from monitor.model.errors import TrainmonError
from monitor.settings_file import settings_file

Items = dict[Client, list[Any]]
"""Runs, alerts or silences, by the daemon that has them."""

_T = TypeVar("_T")

log = logging.getLogger(__name__)


class Daemons:
    def __init__(self, url: str | None, token: str | None, config: Path | None) -> None:
        self._url, self._token = url, _token_from(token, config)
        self._clients: dict[str, Client] = {}
        self._watching: dict[str, str | None] = {}
        if url:
            self._clients[url] = Client(url, self._token)
        self.problems: list[str] = []
        """Why some daemons are missing from the last answer."""

    def ask(self, question: Callable[[Client], _T]) -> dict[Client, _T]:
        """The answers of those that gave one. Raises if none did."""
        answers, self.problems = {}, []
        for client in self._current():
            try:
                answers[client] = question(client)
            except TrainmonError as error:
                self.problems.append(str(error))
        if not answers:
            raise TrainmonError("; ".join(self.problems))
        return answers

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

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _current(self) -> list[Client]:
        """Afresh each time, since a daemon may come back on another port."""
        if self._url:
            return [self._clients[self._url]]
        # Daemons on one database give the same answers.
        notes = {note.database: note for note in state_folder.running_daemons()}.values()
        if not notes:
            raise TrainmonError(
                "no daemon is running on this machine: start one with `trainmon start PATH`, "
                "or give --url"
            )
        for note in notes:
            if note.url not in self._clients:
                self._clients[note.url] = Client(note.url, self._token, is_local=True)
        self._watching = {self._clients[note.url].url: note.watching for note in notes}
        return [self._clients[note.url] for note in notes]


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


def _token_from(flag: str | None, config: Path | None) -> str | None:
    token = flag or os.environ.get("TRAINMON_TOKEN")
    if token or not settings_file(config):
        return token
    from monitor.settings import load_settings

    secret = load_settings(config).token
    return secret.get_secret_value() if secret else None
