"""What `Database` needs of SQLite and of PostgreSQL."""

from contextlib import AbstractContextManager
from typing import Protocol

from sqlalchemy import Connection

from monitor.model.errors import TrainmonError


class Backend(Protocol):
    label: str
    is_shared: bool
    driver_error: type[Exception]

    def prepare(self) -> None:
        """Checks the database, and creates or upgrades its tables."""

    def writing(self) -> AbstractContextManager[Connection]: ...

    def reading(self) -> AbstractContextManager[Connection]: ...

    def check(self) -> None:
        """Raises unless a write would be stored."""

    def restore_if_deleted(self) -> bool: ...

    def explain(self, error: BaseException) -> TrainmonError | None:
        """A driver's error in the user's terms, or None if it shows a fault of our own."""

    def close(self) -> None: ...
