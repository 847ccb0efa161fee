"""Reads the receipts of `trainmon run`, so that a `watch` does not report its job again."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from sqlalchemy import Connection

from monitor.daemon import receipts
from monitor.daemon.receipts import Receipt
from monitor.model.events import Cause
from monitor.model.run import Attempt
from monitor.pipeline.watched_run import End, WatchedRun
from monitor.store.runs import duplicates


@dataclass
class ReceiptCheck:
    """Whether a `watch` leaves one run's messages to the job's own monitor."""

    due: float = -math.inf
    """When the receipt is next looked for, on the supervisor's clock."""
    is_pending: bool = False
    """The monitor has not finished, so it may yet fail."""
    job_id: str | None = None
    """Set if the run's log is that job's own output. Other logs of the job may be other runs'."""
    _covered_attempt: int | None = None
    """The attempt for which a final receipt was first seen."""
    _alerts: int = 0
    _gone: float = math.inf
    _may_be_hidden: bool = True

    def review(
        self,
        connection: Connection,
        run: WatchedRun,
        logs: Iterable[str],
        written: float,
        now: float,
    ) -> None:
        alerts, is_gone = len(run.detectors.alerts), run.end is End.JOB_GONE
        self._gone = min(self._gone, now) if is_gone else math.inf
        if now < self.due and alerts == self._alerts and not (is_gone or run.announce_history):
            return
        self.due, self._alerts = now + receipts.RENEW_SECONDS, alerts
        names = chain(filter(None, [self.job_id]), map(os.path.realpath, logs))
        receipt, issuer = receipts.find(names, written) or (None, None)
        receipt = self._that_applies(receipt, run.state.attempt)
        self.is_pending = receipt is Receipt.TELLING and now - self._gone < receipts.RENEW_SECONDS
        is_told = self.is_pending or receipt in receipts.FINAL
        if issuer and is_told:
            is_stored = duplicates.hide(connection, run.id, len(run.state.attempts), issuer.folder)
            is_told, self._may_be_hidden = is_stored or issuer.has_channels, True
        elif self._may_be_hidden and run.end is not End.AT_REST:
            duplicates.show(connection, run.id)
            self._may_be_hidden = False
        run.announce_history |= run.is_told_elsewhere and receipt is not None and not is_told
        run.is_told_elsewhere = is_told

    def _that_applies(self, receipt: Receipt | None, attempt: Attempt) -> Receipt | None:
        """A final receipt says nothing of what was launched after it."""
        if receipt not in receipts.FINAL:
            self._covered_attempt = None
            return receipt
        self._covered_attempt = self._covered_attempt or attempt.number
        has_failed = attempt.failure is not None and attempt.failure.cause is not Cause.CANCELLED
        is_later = attempt.number > self._covered_attempt
        return None if is_later or (has_failed and receipt is Receipt.SUCCEEDED) else receipt
