"""Drops old runs now and then, if the user has asked for that."""

import logging
import time

from monitor.model.errors import TrainmonError
from monitor.store.engine.database import Database
from monitor.store.runs.prune import prune

EVERY_SECONDS = 3600.0

log = logging.getLogger(__name__)


def drop_old_runs(database: Database, days: float) -> float:
    """Returns the seconds until it should be called again."""
    try:
        if dropped := prune(database, before=time.time() - days * 86400):
            log.info("dropped %d runs that ended over %g days ago", len(dropped), days)
    except TrainmonError as error:
        log.warning("could not drop old runs: %s", error)
    return EVERY_SECONDS
