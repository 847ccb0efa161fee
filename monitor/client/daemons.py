"""Which daemons to talk to: the one at a given URL, or else all those on this machine."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from monitor import state_folder
from monitor.client.http import Client
from monitor.model.errors import TrainmonError
from monitor.settings_file import settings_file

_T = TypeVar("_T")

log = logging.getLogger(__name__)


class DaemonClients:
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


def _token_from(flag: str | None, config: Path | None) -> str | None:
    token = flag or os.environ.get("TRAINMON_TOKEN")
    if token or not settings_file(config):
        return token
    from monitor.settings import load_settings

    try:
        secret = load_settings(config).token
    except TrainmonError as error:
        if config:
            raise
        # The daemon goes on with its old settings, and the user must still be able to see it.
        log.warning("%s", error)
        return None
    return secret.get_secret_value() if secret else None
