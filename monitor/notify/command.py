"""Runs an action's command: no shell, a time limit, and bounded output."""

import contextlib
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, NamedTuple

from monitor.store.alerts.actions import State

_KEPT_BYTES = 8192
"""This many bytes are kept of the output's start, and as many of its end."""
_POLL_SECONDS = 0.05


class Outcome(NamedTuple):
    state: State
    exit_code: int | None
    output: str


def run(
    arguments: Sequence[str],
    stdin: bytes,
    variables: Mapping[str, str],
    timeout: float,
    must_stop: Callable[[], bool],
) -> Outcome:
    try:
        # The input comes from a file, so a command that never reads its input cannot block us.
        with tempfile.TemporaryFile() as given:
            given.write(stdin)
            given.seek(0)
            process = subprocess.Popen(
                [os.path.expanduser(arguments[0]), *arguments[1:]],
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**os.environ, **variables},
                start_new_session=True,
            )
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        return Outcome(State.FAILED, None, f"cannot run {arguments[0]}: {cause}")
    assert process.stdout
    deadline = time.monotonic() + timeout
    output = _Output(process.stdout)
    with process.stdout:
        while process.poll() is None and time.monotonic() < deadline and not must_stop():
            output.read(_POLL_SECONDS)
        if (exit_code := process.poll()) is None:
            state = State.INTERRUPTED if must_stop() else State.TIMED_OUT
            _kill(process)
        else:
            state = State.FAILED if exit_code else State.SUCCEEDED
        output.read(0)
    return Outcome(state, exit_code, output.text())


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kills the process and its children, without waiting for one stuck on a hung mount."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(0.5)


class _Output:
    def __init__(self, pipe: IO[bytes]) -> None:
        self._descriptor = pipe.fileno()
        self._poll = select.poll()
        self._poll.register(pipe, select.POLLIN)
        self._kept = bytearray()
        self._dropped = 0

    def read(self, wait: float) -> None:
        if not self._poll.poll(wait * 1000):
            return
        # One read empties a pipe.
        if not (data := os.read(self._descriptor, 1 << 20)):
            self._poll.unregister(self._descriptor)
        self._kept += data
        excess = max(0, len(self._kept) - 2 * _KEPT_BYTES)
        del self._kept[_KEPT_BYTES : _KEPT_BYTES + excess]
        self._dropped += excess

    def text(self) -> str:
        gap = f"\n[{self._dropped} bytes left out]\n".encode() if self._dropped else b""
        return (self._kept[:_KEPT_BYTES] + gap + self._kept[_KEPT_BYTES:]).decode(errors="replace")
