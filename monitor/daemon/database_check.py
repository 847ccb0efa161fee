"""Keeps trying the database, so that trouble shows before there is an alert to store."""

import logging
import threading
import time
from collections.abc import Callable

from monitor.model.errors import TrainmonError
from monitor.store.engine.database import Database
from monitor.store.engine.errors import StoreUnavailable

CHECK_SECONDS = 2.0
HUNG_SECONDS = 30.0
_ADVICE = "Nothing is lost. Find what deleted it; to start afresh, stop trainmon first."

log = logging.getLogger(__name__)


class DatabaseCheck:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._problem: str | None = None
        self._began: float | None = None
        self._lost: TrainmonError | None = None

    def raise_if_lost(self) -> None:
        if self._lost:
            raise self._lost

    def problem(self) -> str | None:
        if (began := self._began) and time.monotonic() - began >= HUNG_SECONDS:
            return f"{self._database.label} is not answering"
        return self._problem

    def check(self, tell: Callable[[str, str], None], on_lost: Callable[[], None]) -> float:
        """`tell` takes a summary and advice; `on_lost` must make the daemon stop."""
        self._began, problem, label = time.monotonic(), None, self._database.label
        try:
            if self._database.restore_if_deleted():
                log.warning("%s was moved or deleted, and is now restored", label)
                tell(f"has restored its database, {label}, which was deleted", _ADVICE)
            self._database.check()
        except StoreUnavailable as error:
            problem = str(error)
        except TrainmonError as error:
            self._problem, self._lost = str(error), error
            on_lost()
            return threading.TIMEOUT_MAX
        except Exception:
            problem = f"{label} cannot be checked: an internal error"
            if problem != self._problem:
                log.exception("internal error in the check of the database")
        if problem and not self._problem:
            log.warning("%s; no alert can be raised meanwhile", problem)
        elif self._problem and not problem:
            log.info("%s can be written again", label)
        self._began, self._problem = None, problem
        return CHECK_SECONDS
