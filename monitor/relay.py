"""Stands between the user and a job, changing nothing, and copies the job's output for a monitor.

The job's output passes through this process, so it is run on its own, with the standard library
alone, and nothing that befalls the copy or the monitor may stop it.
"""

import contextlib
import errno
import itertools
import json
import os
import queue
import resource
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

EXIT_FILE = "exit-code"
COPY_STEM = "output"
PLAN_VARIABLE = "_TRAINMON_RUN"
"""Arguments would show secrets to everyone, and match a `pkill -f` that is meant for the job."""
LAST_OUTPUT_SECONDS = 1.0
LAST_ALERT_SECONDS = 30.0
MONITOR_RESTARTS = 3
_READ_BYTES = 65536
_MAX_UNCOPIED_READS = 4096
_ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_AWAITED = _ENDING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGCHLD}
_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}


def say(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, os.fsencode(f"trainmon: {text}\n"))


def _spawn(command: list[str], streams: dict[int, int], *, apart: bool = False, **env: str) -> int:
    return os.posix_spawnp(
        command[0],
        command,
        env | os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in streams.items()],
        setsid=apart,
        setsigmask=(),
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these for itself.
    )


def _spawn_job(command: list[str], streams: dict[int, int]) -> int:
    try:
        # Python holds back what it prints to a pipe, and loses it when it is killed.
        return _spawn(command, streams, PYTHONUNBUFFERED="1")
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A shell runs a script that has no `#!` line.
    return _spawn_job(["/bin/sh", "-c", 'exec "$@"', "sh", *command], streams)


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

    def start(self) -> None:
        os.close(self.inlet)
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
            _spawn(["cat"], {0: self.source, 1: self._destination})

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

    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._restarts = MONITOR_RESTARTS
        self._pid: int | None = None

    def start(self) -> None:
        try:
            with open(os.devnull) as nothing:
                self._pid = _spawn(self._command, {0: nothing.fileno(), 1: 2}, apart=True)
        except OSError as error:
            say(f"the job is not being watched: {error}")

    def restart_if_dead(self) -> None:
        if self._pid is None or (code := _exit_code(self._pid)) is None:
            return
        self._pid = None
        # It exits with 0 when told to stop, and with 2 when its settings are wrong.
        if code not in (0, 2) and self._restarts:
            self._restarts -= 1
            say(f"the monitor died ({code}); starting it again")
            self.start()
        else:
            say("the monitor has stopped; the job goes on unwatched")

    def await_end(self) -> None:
        pid = self._pid
        if pid and not _wait_until(lambda: _exit_code(pid) is not None, LAST_ALERT_SECONDS):
            say("not waiting any longer for the last alert to be sent")
            os.kill(pid, signal.SIGTERM)


def _exit_code(pid: int) -> int | None:
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None


def _wait_until(is_done: Callable[[], bool], seconds: float) -> bool:
    """Another Ctrl-C cuts the wait short, but not an echo of the signal that ended the job."""
    began = time.monotonic()
    while not is_done():
        waited = time.monotonic() - began
        if pending := signal.sigpending() & _ENDING:
            signal.sigwait(pending)
        if waited > seconds or (pending and waited > LAST_OUTPUT_SECONDS):
            return False
        time.sleep(0.01)
    return True


def _next_signal() -> tuple[int, bool]:
    """A signal, and whether the terminal sent it, in which case the job has had it too."""
    if sys.platform == "darwin":
        number = signal.sigwait(_AWAITED)
        return number, number in _FROM_KEYBOARD and os.isatty(0)
    info = signal.sigwaitinfo(_AWAITED)
    return info.si_signo, info.si_signo in _FROM_KEYBOARD and info.si_code > 0


def _await_job(job: int, monitor: Monitor) -> int:
    while (code := _exit_code(job)) is None:
        monitor.restart_if_dead()
        number, from_terminal = _next_signal()
        if number != signal.SIGCHLD and not from_terminal:
            with contextlib.suppress(OSError):
                os.kill(job, number)
    return code


def _note_exit(path: str, code: int) -> None:
    # The file was made beforehand, so that this needs no new block on a disk that is now full.
    with contextlib.suppress(OSError), open(path, "r+") as file:
        file.write(f"{code}\n")


def _leave_as(code: int) -> NoReturn:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError, ValueError):
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        signal.raise_signal(-code)
    # As a container's first process we are deaf to our own signal, and answer as a shell would.
    os._exit(code if code >= 0 else 128 - code)


def relay(plan_text: str) -> NoReturn:
    """The plan gives the job's `command`, the `monitor`'s, and the `folder` for the copy."""
    plan = json.loads(plan_text)
    command, stem = plan["command"], os.path.join(plan["folder"], COPY_STEM)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    if os.path.sameopenfile(1, 2):
        streams = [Stream(1, f"{stem}.log")]  # One pipe keeps their order.
    else:
        streams = [Stream(1, f"{stem}.out"), Stream(2, f"{stem}.err")]
    try:
        job = _spawn_job(command, {1: streams[0].inlet, 2: streams[-1].inlet})
    except (OSError, ValueError) as error:
        say(f"cannot start {command[0]}: {getattr(error, 'strerror', error)}")
        _leave_as(127 if isinstance(error, FileNotFoundError) else 126)
    for stream in streams:
        stream.start()
    os.environ[PLAN_VARIABLE] = plan_text
    monitor = Monitor([*plan["monitor"], str(job)])
    monitor.start()
    code = _await_job(job, monitor)

    for stream in streams:
        stream.deadline = time.monotonic() + LAST_OUTPUT_SECONDS
    _wait_until(lambda: not any(stream.passer.is_alive() for stream in streams), float("inf"))
    _wait_until(lambda: not any(stream.copier.is_alive() for stream in streams), 3)
    exit_file = os.path.join(plan["folder"], EXIT_FILE)
    threading.Thread(target=_note_exit, args=(exit_file, code), daemon=True).start()
    monitor.await_end()
    _leave_as(code)


if __name__ == "__main__":
    relay(os.environ.pop(PLAN_VARIABLE))
