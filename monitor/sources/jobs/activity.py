"""Whether a silent job's processes are still reading and writing, as in a long evaluation."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Mapping

import psutil

LOOK_SECONDS = 10.0
BUSY_BYTES_A_SECOND = 64_000
"""Above the heartbeats and system metrics that a hung job goes on writing."""


class DiskActivity:
    """All times are monotonic."""

    def __init__(self) -> None:
        self._sampled_from: dict[int, float] = {}
        self._busy: dict[int, float] = {}
        """When each silent run's processes were last seen to be busy."""
        self._counts: dict[int, dict[int, int]] = {}
        self._looked = 0.0

    def sample_in(self, run_id: int, seconds: float) -> None:
        self._sampled_from[run_id] = time.monotonic() + seconds

    def forget(self, run_id: int) -> None:
        self._sampled_from.pop(run_id, None)

    def age(self, run_id: int) -> float | None:
        """Seconds since the run's processes were busy, if they were."""
        busy = self._busy.get(run_id)
        return None if busy is None else time.monotonic() - busy

    def look(self, pids: Mapping[int, int], now: float) -> None:
        """`pids` gives one process for each run, which stands for all its descendants."""
        if now - self._looked < LOOK_SECONDS:
            return
        quiet = [run_id for run_id in pids if self._sampled_from.get(run_id, now) < now]
        children = _children() if quiet else {}
        counts = {run_id: _bytes_moved(pids[run_id], children) for run_id in quiet}
        for run_id in counts.keys() & self._counts.keys():
            before = self._counts[run_id]
            grown = sum(count - before.get(pid, count) for pid, count in counts[run_id].items())
            if grown > BUSY_BYTES_A_SECOND * (now - self._looked):
                self._busy[run_id] = now
        self._busy = {run_id: when for run_id, when in self._busy.items() if run_id in counts}
        self._counts, self._looked = counts, now


def _children() -> dict[int, list[int]]:
    children = defaultdict(list)
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            children[psutil.Process(pid).ppid()].append(pid)
    return children


def _bytes_moved(root: int, children: Mapping[int, list[int]]) -> dict[int, int]:
    counts, family = {}, [root]
    for pid in family:
        family += [child for child in children.get(pid, ()) if child not in family]
        # Only Linux counts these, and only for our own user's processes.
        with contextlib.suppress(psutil.Error, AttributeError):
            io = psutil.Process(pid).io_counters()
            counts[pid] = io.read_chars + io.write_chars
    return counts
