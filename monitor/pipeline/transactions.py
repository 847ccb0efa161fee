"""Lets pieces that are read one after another share a transaction.

A run's whole state is saved at each commit, which costs far more than a line if the run has
hundreds of files or checkpoints.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from monitor.pipeline.ingest import Ingest

LONGEST_SECONDS = 1.0
"""Alerts are sent only once they are committed, and other writers wait meanwhile."""


class Transactions:
    def __init__(self, begin: Callable[[], AbstractContextManager[Ingest]]) -> None:
        self._begin = begin
        self._open = ExitStack()
        self._ingest: Ingest | None = None
        self._is_shared, self._began = False, 0.0

    @contextmanager
    def piece(self) -> Iterator[Ingest]:
        """An exception undoes the earlier pieces of the transaction too."""
        ingest, self._ingest = self._ingest, None
        with self._open.pop_all() as stack:
            if ingest is None:
                ingest, self._began = stack.enter_context(self._begin()), time.monotonic()
            yield ingest
            has_time = time.monotonic() - self._began < LONGEST_SECONDS
            if self._is_shared and has_time and not ingest.must_commit:
                self._open, self._ingest = stack.pop_all(), ingest

    @contextmanager
    def shared(self) -> Iterator[None]:
        """What is still open at the end of the block is committed then."""
        self._is_shared = True
        with ExitStack() as stack:
            try:
                yield
            finally:
                stack.push(self._open.pop_all())
                self._is_shared, self._ingest = False, None
