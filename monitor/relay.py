"""Stands between the user and a job, changing nothing, and copies the job's output for a monitor.

The job's output passes through this process, so it is run on its own, with the standard library
alone, and nothing that befalls the copy or the monitor may stop it.

The monitor's stdin is a socket that carries lines of JSON. The relay sends the job's status at
each change. The monitor may order `{"cancel": true}`, or the next `{"launch": N, ...}`.
"""

import contextlib
import errno
import itertools
import json
import math
import os
import queue
import resource
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NoReturn

EXIT_FILE = "exit-code"
COPY_STEM = "output"
PLAN_VARIABLE = "_TRAINMON_RUN"
"""Arguments would show secrets to everyone, and match a `pkill -f` that is meant for the job."""
CHECKPOINT_VARIABLE = "TRAINMON_CHECKPOINT"
LAST_OUTPUT_SECONDS = 1.0
SIGNAL_SECONDS = 600.0
"""A job that ends later than this after a signal got over it, and has ended for another reason."""
MONITOR_RESTARTS = 3
STEADY_SECONDS = 60.0
"""A monitor that has lived this long is in no crash loop, so its restarts count afresh."""
_READ_BYTES = 65536
_MAX_UNCOPIED_READS = 4096
_ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_AWAITED = _ENDING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGCHLD}
_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
MEANT_FOR_THE_JOB = _AWAITED - _KEYBOARD - {signal.SIGCHLD}
"""SLURM and systemd signal every process of a job. The monitor must stay, to tell of its end."""
_PR_SET_CHILD_SUBREAPER = 36


def say(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, os.fsencode(f"trainmon: {text}\n"))


def _spawn(
    command: list[str], streams: dict[int, int], env: Mapping[str, str], *, is_monitor: bool = False
) -> int:
    return os.posix_spawnp(
        command[0],
        command,
        env,
        file_actions=[(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in streams.items()],
        setsid=is_monitor,
        setsigmask=MEANT_FOR_THE_JOB if is_monitor else (),
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these for itself.
    )


def _spawn_job(command: list[str], streams: dict[int, int], variables: dict[str, str]) -> int:
    try:
        # Python holds back what it prints to a pipe, and loses it when it is killed.
        return _spawn(command, streams, {"PYTHONUNBUFFERED": "1", **os.environ, **variables})
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A shell runs a script that has no `#!` line.
    return _spawn_job(["/bin/sh", "-c", 'exec "$@"', "sh", *command], streams, variables)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


class Stream:
    """Passes one pipe on. The copy has its own thread, so a hung disk never holds the job."""

    def __init__(self, destination: int, copy_path: str) -> None:
        self.source, self.inlet = os.pipe()
        self.deadline = float("inf")
        self._destination, self._copy_path = destination, copy_path
        self._uncopied: queue.Queue[bytes] = queue.Queue(_MAX_UNCOPIED_READS)
        self._has_complained = False
        self.passer = threading.Thread(target=self._pass_on, daemon=True)
        self.copier = threading.Thread(target=self._copy, daemon=True)

    def start(self, *, is_relaunch: bool) -> None:
        os.close(self.inlet)
        if is_relaunch:
            self._uncopied.put(b"\n")  # The last launch may have ended in mid-line.
        self.passer.start()
        self.copier.start()

    def _pass_on(self) -> None:
        is_last = False
        while not is_last:
            is_last = time.monotonic() > self.deadline
            if not select.select([self.source], [], [], 0 if is_last else LAST_OUTPUT_SECONDS)[0]:
                continue
            data = os.read(self.source, _READ_BYTES)
            if not data or not self._deliver(data):
                break
        else:
            self._hand_over()
        os.close(self.source)
        with contextlib.suppress(queue.Full):
            self._uncopied.put(b"", timeout=LAST_OUTPUT_SECONDS)

    def _deliver(self, data: bytes) -> bool:
        try:
            self._uncopied.put_nowait(data)
        except queue.Full:
            self._complain("the disk is too slow")
        try:
            _write_all(self._destination, data)
        except BrokenPipeError:
            return False  # The job is to meet the closed pipe, as it would without us.
        except OSError:
            pass  # A full disk or a lost terminal: the output is lost, and the job goes on.
        return True

    def _hand_over(self) -> None:
        """Something that the job left running has the pipe, and would die if we closed it."""
        with contextlib.suppress(OSError):
            _spawn(["cat"], {0: self.source, 1: self._destination}, os.environ)

    def _copy(self) -> None:
        copy = None
        # The file is made at once, so that a job that never prints is watched too.
        for data in itertools.chain([b""], iter(self._uncopied.get, b"")):
            try:
                if copy is None:
                    copy = os.open(self._copy_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
                _write_all(copy, data)
            except OSError as error:
                self._complain(error.strerror or "")

    def _complain(self, why: str) -> None:
        if not self._has_complained:
            self._has_complained = True
            say(f"some output is not being watched: cannot write {self._copy_path}: {why}")


class Monitor:
    """In a session of its own, so that Ctrl-C leaves it to tell of the job's end."""

    def __init__(self, command: list[str], plan_text: str) -> None:
        self._command, self._plan_text = command, plan_text
        self._restarts = MONITOR_RESTARTS
        self._link: socket.socket | None = None
        self._started = 0.0
        self.pid: int | None = None
        self.orders: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()

    def start(self) -> None:
        self._started = time.monotonic()
        try:
            self._link, theirs = socket.socketpair()
            with theirs:
                streams, plan = {0: theirs.fileno(), 1: 2}, {PLAN_VARIABLE: self._plan_text}
                self.pid = _spawn(self._command, streams, os.environ | plan, is_monitor=True)
        except OSError as error:
            say(f"the job is not being watched: {error}")
        else:
            threading.Thread(target=self._listen, args=(self._link,), daemon=True).start()

    def tell(self, status: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):
            if self._link is not None:
                self._link.send(json.dumps(status).encode() + b"\n", socket.MSG_DONTWAIT)

    def note_exit(self, code: int, *, job_runs: bool) -> None:
        self.pid = None
        if time.monotonic() - self._started >= STEADY_SECONDS:
            self._restarts = MONITOR_RESTARTS
        # It exits with 0 when it is done, and with 2 when its settings are wrong.
        if code not in (0, 2) and self._restarts:
            self._restarts -= 1
            say(f"the monitor died ({code}); starting it again")
            self.start()
        elif job_runs:
            say("the monitor has stopped; the job goes on unwatched")

    def _listen(self, link: socket.socket) -> None:
        with contextlib.suppress(OSError, ValueError), link.makefile("rb") as lines:
            for line in lines:
                self.orders.put(json.loads(line))
                os.kill(os.getpid(), signal.SIGCHLD)  # The main thread sleeps until a signal.


class Relay:
    """Only this process starts the job, one launch at a time, so there are never two copies."""

    def __init__(self, plan_text: str) -> None:
        self._plan = json.loads(plan_text)
        self._monitor = Monitor(self._plan["monitor"], plan_text)
        self._ignored = {each for each in _ENDING if signal.getsignal(each) is signal.SIG_IGN}
        self._launch = self._pid = 0
        self._code: int | None = None
        self._is_copied = self._is_cancelled = False
        self._signal: int | None = None
        self._signalled = 0.0
        self._next: dict[str, Any] | None = None

    def run(self) -> NoReturn:
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        if self._plan["restart"] and sys.platform == "linux":
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        code = self._run_job([], {})
        while order := self._await_order():
            say(f"starting the job again from {order['checkpoint']}")
            code = self._run_job(order["words"], {CHECKPOINT_VARIABLE: order["checkpoint"]})
        _leave_as(code)

    def _run_job(self, words: list[str], variables: dict[str, str]) -> int:
        command = [*self._plan["command"], *words]
        stem = os.path.join(self._plan["folder"], COPY_STEM)
        if os.path.sameopenfile(1, 2):
            streams = [Stream(1, f"{stem}.log")]  # One pipe keeps their order.
        else:
            streams = [Stream(1, f"{stem}.out"), Stream(2, f"{stem}.err")]
        self._launch, self._code, self._is_copied = self._launch + 1, None, False
        try:
            self._pid = _spawn_job(command, {1: streams[0].inlet, 2: streams[-1].inlet}, variables)
        except (OSError, ValueError) as error:
            say(f"cannot start {command[0]}: {getattr(error, 'strerror', error)}")
            self._code = 127 if isinstance(error, FileNotFoundError) else 126
            if self._launch == 1:
                _leave_as(self._code)
        for stream in streams:
            stream.start(is_relaunch=self._launch > 1)
        if self._launch == 1:
            self._monitor.start()
        self._tell()
        self._take_news()
        while (code := self._code) is None:
            self._pass_on(*_next_signal())
            self._take_news()

        if time.monotonic() - self._signalled > SIGNAL_SECONDS:
            self._signal = None
        for stream in streams:
            stream.deadline = time.monotonic() + LAST_OUTPUT_SECONDS
        self._wait(lambda: not any(each.passer.is_alive() for each in streams), math.inf, _ENDING)
        self._wait(lambda: not any(each.copier.is_alive() for each in streams), 3, _ENDING)
        self._is_copied = True
        self._tell()
        return code

    def _await_order(self) -> dict[str, Any] | None:
        """Returns when the monitor wants another launch, or has sent its last alert and left."""
        monitor = self._monitor
        self._wait(lambda: bool(self._next or not monitor.pid), self._plan["patience"], _KEYBOARD)
        order, self._next = self._next, None
        if order is None:
            _note_exit(os.path.join(self._plan["folder"], EXIT_FILE), self._code)
            if monitor.pid:
                say("not waiting any longer for the last alert to be sent")
                os.kill(monitor.pid, signal.SIGKILL)
        return order

    def _wait(self, is_done: Callable[[], bool], seconds: float, cut_by: Collection[int]) -> None:
        """Another signal cuts the wait short, but not an echo of the one that ended the job."""
        began = time.monotonic()
        while not is_done() and (waited := time.monotonic() - began) <= seconds:
            if pending := signal.sigpending() & _AWAITED:
                self._pass_on(number := signal.sigwait(pending), from_terminal=True)
                if number in cut_by and waited > LAST_OUTPUT_SECONDS:
                    return
            self._take_news()
            time.sleep(0.01)

    def _pass_on(self, number: int, from_terminal: bool) -> None:
        if number in _ENDING - self._ignored:
            self._signal, self._signalled, self._next = number, time.monotonic(), None
            self._tell()
        if number != signal.SIGCHLD and not from_terminal and self._code is None:
            with contextlib.suppress(OSError):
                os.kill(self._pid, number)

    def _take_news(self) -> None:
        for pid, code in _ended_children():
            if pid == self._pid:
                self._code = code
            elif pid == self._monitor.pid:
                self._monitor.note_exit(code, job_runs=self._code is None and not self._signal)
                self._tell()
        while not self._monitor.orders.empty():
            order = self._monitor.orders.get()
            if order.get("cancel"):
                self._is_cancelled = True
                self._pass_on(signal.SIGTERM, from_terminal=False)
            elif self._is_copied and order["launch"] == self._launch + 1 and not self._signal:
                self._next = order

    def _tell(self) -> None:
        status = {"relay": os.getpid(), "pid": self._pid, "launch": self._launch}
        ending = {"signal": self._signal, "cancelled": self._is_cancelled}
        self._monitor.tell({**status, **ending, "code": self._code if self._is_copied else None})


def _ended_children() -> Iterator[tuple[int, int]]:
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended[0], os.waitstatus_to_exitcode(ended[1])


def _next_signal() -> tuple[int, bool]:
    """A signal, and whether the terminal sent it, in which case the job has had it too."""
    if sys.platform == "darwin":
        number = signal.sigwait(_AWAITED)
        return number, number in _KEYBOARD and os.isatty(0)
    info = signal.sigwaitinfo(_AWAITED)
    return info.si_signo, info.si_signo in _KEYBOARD and info.si_code > 0


def _note_exit(path: str, code: int | None) -> None:
    """Marks the copy as one that may be cleared away. A hung disk must not hold up our exit."""

    def write() -> None:
        with contextlib.suppress(OSError), open(path, "w") as file:
            file.write(f"{code}\n")

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    writer.join(LAST_OUTPUT_SECONDS)


def _leave_as(code: int) -> NoReturn:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError, ValueError):
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        signal.raise_signal(-code)
    # As a container's first process we are deaf to our own signal, and answer as a shell would.
    os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    Relay(os.environ.pop(PLAN_VARIABLE)).run()
