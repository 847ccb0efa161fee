"""The thread that runs the errands, and a spare for when it hangs on a dead mount."""

import logging
import threading
import time
from collections import deque

from monitor.sources.finding.agenda import Agenda, Errand
from monitor.sources.finding.looker import Looker
from monitor.sources.finding.sweep import Sweep
from monitor.sources.finding.tree import Tree
from monitor.sources.hangs import Hangs

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 0.5
"""A look that is still going at two checks this far apart is left to hang."""


class _Worker:
    """What one thread is doing."""

    def __init__(self) -> None:
        self.errand: Errand | None = None
        self.hung_on: str | None = None


class Scout:
    def __init__(
        self,
        looker: Looker,
        tree: Tree,
        agenda: Agenda,
        sweep: Sweep,
        hangs: Hangs,
        sweep_seconds: float,
    ) -> None:
        self._looker = looker
        self._tree = tree
        self._agenda = agenda
        self._sweep = sweep
        self._hangs = hangs
        self._sweep_seconds = sweep_seconds
        self._stopping = threading.Event()
        self._handover = threading.Lock()
        self._swept: deque[Errand] = deque()
        self._thread: threading.Thread | None = None
        self._supervisor = threading.Thread(target=self._supervise, name="scout-watch", daemon=True)

    def run_errands(self) -> None:
        """All that is on the agenda, in the caller's thread."""
        while errand := self._agenda.pop():
            self._looker.look(errand)

    def start(self) -> None:
        with self._handover:
            self._supervisor.start()
            self._worker = self._start_worker()

    def stop(self) -> None:
        self._stopping.set()
        self._agenda.follow(())

    def alive(self) -> bool:
        """True also before the start."""
        return self._thread is None or (self._supervisor.is_alive() and self._thread.is_alive())

    def _start_worker(self) -> _Worker:
        worker = _Worker()
        thread = threading.Thread(target=self._work, args=[worker], name="scout", daemon=True)
        thread.start()
        self._thread = thread
        return worker

    def _supervise(self) -> None:
        last: Errand | None = None
        while not self._stopping.wait(PATIENCE_SECONDS):
            with self._handover:
                errand = self._worker.errand
                if errand is not None and errand is last:
                    self._worker.hung_on = errand.path
                    self._hangs.begin(errand.path)
                    self._worker = self._start_worker()
            last = errand
            self._hangs.warn_of_long_ones()

    def _work(self, worker: _Worker) -> None:
        next_tick = time.monotonic() + self._sweep_seconds
        while not self._stopping.is_set() and worker.hung_on is None:
            if not self._swept and time.monotonic() >= next_tick:
                next_tick = time.monotonic() + self._sweep_seconds
                self._swept.extend(self._sweep.tick())
            # In turn, so that neither a flood of events nor a long sweep holds up the other.
            errand = self._agenda.pop()
            if errand:
                self._run(worker, errand)
            if self._swept and worker.hung_on is None:
                self._run(worker, self._swept.popleft())
            elif errand is None:
                self._agenda.idle(until=next_tick)
        if worker.hung_on is not None:
            self._hangs.end(worker.hung_on)

    def _run(self, worker: _Worker, errand: Errand) -> None:
        if self._hangs.refuses(errand.path):
            return
        node = self._tree.get(errand.path)
        if node and (rest := node.rest_until - time.monotonic()) > 0:
            self._agenda.later(errand.path, rest)
            return
        is_new = node is None or node.stamp is None
        worker.errand = errand
        try:
            if self._looker.look(errand) and errand.swept:
                self._sweep.note_change(errand.path, is_new=is_new)
        except Exception:
            logger.exception("Could not look at %s", errand.path)
        with self._handover:
            worker.errand = None
