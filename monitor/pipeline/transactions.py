"""Gives each piece that is read its transaction, and saves the runs that it changed.

A run's whole state is saved at once, which costs far more than a line. So pieces that are read one
after another may share a transaction, and a run that was just saved and has only gained readings
may be saved later. Its cursors wait with it, so after a kill those lines are read again.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from monitor.model.stored import Place
from monitor.pipeline.ingest import Ingest
from monitor.pipeline.ownership import Ownership
from monitor.pipeline.placement import Placement
from monitor.pipeline.registry import RunRegistry
from monitor.pipeline.supervisor import Supervisor
from monitor.pipeline.watched_run import WatchedRun
from monitor.store.engine.database import Database

LONGEST_SECONDS = 1.0
"""Other writers wait while a transaction is open."""


class Transactions:
    def __init__(
        self,
        database: Database,
        ownership: Ownership,
        supervisor: Supervisor,
        registry: RunRegistry,
        placement: Placement,
        after_piece: Callable[[Ingest], None],
    ) -> None:
        self._database, self._ownership, self._supervisor = database, ownership, supervisor
        self._registry, self._placement, self._after_piece = registry, placement, after_piece
        self._open = ExitStack()
        self._ingest: Ingest | None = None
        self._is_shared, self._began, self._save_delay = False, 0.0, 0.0

    @contextmanager
    def piece(self, place: Place | None) -> Iterator[Ingest]:
        """An exception undoes the earlier pieces of the transaction too."""
        ingest, self._ingest = self._ingest, None
        with self._open.pop_all() as stack:
            if ingest is None:
                ingest, self._began = stack.enter_context(self._begin()), time.monotonic()
            self._check(ingest, place)
            yield ingest
            self._after_piece(ingest)
            has_time = time.monotonic() - self._began < LONGEST_SECONDS
            if self._is_shared and has_time and not ingest.must_commit:
                self._open, self._ingest = stack.pop_all(), ingest

    @contextmanager
    def shared(self, save_delay: float) -> Iterator[None]:
        """What is still open at the end of the block is committed then."""
        self._is_shared, self._save_delay = True, save_delay
        with ExitStack() as stack:
            try:
                yield
            finally:
                stack.push(self._open.pop_all())
                self._is_shared, self._ingest, self._save_delay = False, None, 0.0

    def _check(self, ingest: Ingest, place: Place | None) -> None:
        if place is not None and place not in ingest.places:
            self._ownership.check(ingest.connection, place)
            ingest.places.add(place)

    @contextmanager
    def _begin(self) -> Iterator[Ingest]:
        registry, supervisor = self._registry, self._supervisor
        save_delay = self._save_delay
        with self._database.write() as connection:
            ingest = Ingest(connection, registry, self._placement, supervisor.caught_up)
            yield ingest
            for run in ingest.touched.values():
                self._check(ingest, run.place)
                self._judge(ingest, run)
                is_history = supervisor.is_history(run.id)
                due = run.saved_at + save_delay
                if time.monotonic() < due and not (is_history or ingest.must_save or run.must_save):
                    registry.unsaved.setdefault(run.id, due)
                else:
                    registry.unsaved.pop(run.id, None)
                    ingest.save(run, is_history=is_history)

    def _judge(self, ingest: Ingest, run: WatchedRun) -> None:
        files, is_settled = self._registry.files_of(run.id), run.id in self._registry.settled
        if is_settled and not ingest.is_midway:
            run.settle(files)
        moved = run.judge(ingest.connection, ingest.writer)
        if is_settled:
            self._supervisor.review(ingest.connection, run, files, moved=moved)
            run.judge(ingest.connection, ingest.writer)
