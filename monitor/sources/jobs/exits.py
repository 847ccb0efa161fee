"""One process for each run, and which of them have ended."""

import os
import resource
import selectors
from collections import OrderedDict
from itertools import islice

import psutil

from monitor.sources.jobs.processes import is_alive

ASKED_A_LOOK = 20
"""Of those with no descriptor, in turn, since each costs a tenth of a millisecond."""


class ProcessExits:
    """Linux 5.3 and later tell of a process's end on a descriptor. Elsewhere we have to ask."""

    def __init__(self) -> None:
        self.pids: dict[int, int] = {}
        self._descriptors: dict[int, int] = {}
        self._selector = selectors.DefaultSelector()
        self._to_ask: OrderedDict[int, psutil.Process] = OrderedDict()

    def __contains__(self, run_id: int) -> bool:
        return run_id in self.pids

    def __len__(self) -> int:
        return len(self.pids)

    def add(self, run_id: int, process: psutil.Process) -> None:
        self.pids[run_id] = process.pid
        if (descriptor := _descriptor_of(process.pid)) is None:
            self._to_ask[run_id] = process
        else:
            self._descriptors[run_id] = descriptor
            self._selector.register(descriptor, selectors.EVENT_READ, run_id)

    def discard(self, run_id: int) -> None:
        self.pids.pop(run_id, None)
        self._to_ask.pop(run_id, None)
        if (descriptor := self._descriptors.pop(run_id, None)) is not None:
            self._selector.unregister(descriptor)
            os.close(descriptor)

    def take_ended(self) -> dict[int, int]:
        """The runs whose process has ended, each with that process's id."""
        ended = [key.data for key, _ in self._selector.select(0)]
        for run_id, process in list(islice(self._to_ask.items(), ASKED_A_LOOK)):
            self._to_ask.move_to_end(run_id)
            if not is_alive(process):
                ended.append(run_id)
        pids = {run_id: self.pids[run_id] for run_id in ended}
        for run_id in ended:
            self.discard(run_id)
        return pids


def _descriptor_of(pid: int) -> int | None:
    try:
        descriptor = os.pidfd_open(pid)
    except (AttributeError, OSError):
        return None
    # Logs, the database and the API's clients need descriptors more.
    if descriptor > resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2:
        os.close(descriptor)
        return None
    return descriptor
