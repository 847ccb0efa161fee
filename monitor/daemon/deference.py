"""The `watch`'s side of the receipts that `trainmon run` keeps."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass

from monitor.daemon import receipts
from monitor.daemon.receipts import Receipt
from monitor.pipeline.watched_run import End, WatchedRun


@dataclass
class Deference:
    """Whether a `watch` leaves one run's messages to the job's own monitor."""

    due: float = -math.inf
    """When the receipt is next looked for, on the supervisor's clock."""
    is_pending: bool = False
    """The monitor has not finished, so it may yet fail."""
    _alerts: int = 0
    _gone: float = math.inf

    def review(self, run: WatchedRun, logs: Iterable[str], written: float, now: float) -> None:
        alerts, is_gone = len(run.detectors.alerts), run.memory.end is End.JOB_GONE
        self._gone = min(self._gone, now) if is_gone else math.inf
        if now < self.due and alerts == self._alerts and not (is_gone or run.announce_history):
            return
        self.due, self._alerts = now + receipts.RENEW_SECONDS, alerts
        job_ids = [run.state.job.id] if run.state.job else []
        receipt = receipts.find([*job_ids, *map(os.path.realpath, logs)], written)
        self.is_pending = receipt is Receipt.TELLING and now - self._gone < receipts.RENEW_SECONDS
        is_told = self.is_pending or receipt is Receipt.TOLD
        run.announce_history |= run.is_told_elsewhere and receipt is not None and not is_told
        run.is_told_elsewhere = is_told
