"""Applies a changed settings file or secret file while the daemon runs."""

import logging
import threading
import time
from collections.abc import Callable

from monitor.model.alerts import Kind, Severity
from monitor.model.errors import TrainmonError
from monitor.settings import Settings
from monitor.settings_source import SettingsSource
from monitor.store.alerts.alert_log import AlertLog
from monitor.store.engine.database import Database

POLL_SECONDS = 1.0
FIXED_AT_START = (
    *("db", "host", "port", "host_name", "volume"),
    *("follow", "slurm", "keep_checkpoints", "retention_days"),
)

log = logging.getLogger(__name__)


class SettingsWatcher:
    def __init__(
        self,
        source: SettingsSource,
        settings: Settings,
        database: Database,
        apply: Callable[[Settings], None],
    ) -> None:
        """`apply` must raise TrainmonError before it changes anything, or not at all."""
        self._source, self._at_start, self._database = source, settings, database
        self._apply = apply
        self.reload = threading.Event()
        """Set it to have the settings read again, changed or not."""
        self._refused: str | None = None
        self._key, self._is_first_look = f"{settings.host_name}:{source.file}", True

    def look(self) -> float:
        """Returns the seconds until the next look."""
        if self._is_first_look:
            self._is_first_look = False
            self._report(None)
        if is_asked := self.reload.is_set():
            self.reload.clear()
        # Refused settings are tried again, since what they lack may be a file they name.
        if self._source.has_changed() or is_asked or (self._refused and self._source.is_still):
            self._load_and_apply()
        return POLL_SECONDS

    def _load_and_apply(self) -> None:
        problem = None
        try:
            settings = self._source.load()
            fixed = {key: getattr(self._at_start, key) for key in FIXED_AT_START}
            self._apply(settings.model_copy(update=fixed))
        except TrainmonError as error:
            problem = str(error)
        except Exception as error:
            problem = f"{self._source.file}: an internal error ({type(error).__name__})"
            if problem != self._refused:
                log.exception("internal error in new settings")
        else:
            log.info("took up the settings again")
            for key in FIXED_AT_START:
                if getattr(settings, key) != getattr(self._source.first, key):
                    log.warning("a change of `%s` needs a restart", key)
        if problem != self._refused:
            self._refused = problem
            if problem:
                log.warning("%s; the old settings stay", problem)
            self._report(problem)

    def _report(self, problem: str | None) -> None:
        """Shows the problem in `status` and on the dashboard. A typo is no reason to page."""
        try:
            with self._database.write() as connection:
                alerts = AlertLog(connection, time.time())
                alerts.resolve_own(Kind.SETTINGS_REFUSED, self._key, "The settings have changed.")
                if problem:
                    alerts.raise_own(
                        Kind.SETTINGS_REFUSED,
                        self._key,
                        Severity.WARNING,
                        summary=f"The new settings were refused: {problem}",
                        advice="Correct the file. The old settings stay until then.",
                        send=False,
                    )
        except TrainmonError as error:
            log.debug("could not store the state of the settings: %s", error)
