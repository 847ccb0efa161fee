"""The job that `trainmon run` started, as its relay tells of it."""

import contextlib
import json
import os
import signal
import socket
import threading
import time
from collections.abc import Callable

import msgspec
import psutil
from msgspec import Struct

from monitor.model.events import Cause
from monitor.model.jobs import JobReport, Liveness
from monitor.sources.jobs.processes import is_alive


class RelayStatus(Struct, frozen=True):
    relay: int
    """This and `pid` are process ids."""
    pid: int
    launch: int
    code: int | None = None
    signal: int | None = None
    """One that asked the job to end, in the last few minutes."""
    cancelled: bool = False
    """An action of ours asked it to."""


class RelayedJob:
    def __init__(self, link: socket.socket) -> None:
        self._link, self._lines = link, link.makefile("rb")
        self._wake: Callable[[], None] = lambda: None
        self.status = msgspec.json.decode(self._lines.readline(), type=RelayStatus)
        self.changed = time.monotonic()
        self.has_relay = True
        self.folder = os.getcwd()
        """The job's working folder, which is ours too."""

    def start(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        threading.Thread(target=self._listen, name="relay", daemon=True).start()

    def cancel(self) -> None:
        self._order(cancel=True)

    def relaunch(self, launch: int, words: list[str], checkpoint: str) -> None:
        """May be repeated: the relay starts each launch once, and only after the one before."""
        self._order(launch=launch, words=words, checkpoint=checkpoint)

    def report(self) -> JobReport:
        status = self.status
        if status.code is None and self.has_relay:
            # Ctrl-Z stops the relay too, while a frozen rank stops alone.
            return JobReport(Liveness.WAITING if _is_stopped(status.relay) else Liveness.ALIVE)
        if status.code is None:
            with contextlib.suppress(psutil.Error):
                if is_alive(psutil.Process(status.pid)):
                    return JobReport(Liveness.ALIVE)
            return JobReport(Liveness.GONE, detail=f"process {status.pid} is gone")
        code = status.code
        if status.cancelled:
            return JobReport(Liveness.GONE, code, Cause.CANCELLED, "an action stopped the job")
        if signal.SIGINT in (status.signal, -code, code - 128):
            return JobReport(Liveness.GONE, code, Cause.CANCELLED, "the job was interrupted")
        how = f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"
        return JobReport(Liveness.GONE, code, detail=f"the job {how}")

    def _listen(self) -> None:
        with contextlib.suppress(OSError):
            for line in self._lines:
                self.changed = time.monotonic()
                self.status = msgspec.json.decode(line, type=RelayStatus)
                self._wake()
        self.changed, self.has_relay = time.monotonic(), False
        self._wake()

    def _order(self, **order: object) -> None:
        with contextlib.suppress(OSError):
            self._link.sendall(json.dumps(order).encode() + b"\n")


def _is_stopped(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False
