"""The one background daemon that a user has on a host, and what it remembers between starts."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import httpx
import msgspec
from msgspec import Struct

from monitor import state_folder
from monitor.model.errors import TrainmonError
from monitor.state_folder import DaemonNote

PATIENCE_SECONDS = 60.0
MAX_LOG_BYTES = 10 * 2**20


class Plan(Struct):
    """What `trainmon start` has been told so far."""

    paths: list[str] = []
    config: str | None = None
    flags: dict[str, Any] = {}
    slurm: bool = False
    folder: str = "/"
    """Relative paths in the settings file start from here."""

    @classmethod
    def load(cls) -> Self | None:
        try:
            return msgspec.convert(json.loads(_file("json").read_text()), cls)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, msgspec.ValidationError) as error:
            raise TrainmonError(
                f"{_file('json')} cannot be read ({error}); `trainmon stop --forget` clears it"
            ) from None

    def save(self) -> None:
        try:
            state_folder.write_json(_file("json"), msgspec.to_builtins(self))
        except OSError as error:
            raise TrainmonError(f"{_file('json')} cannot be written: {error.strerror}") from None


def forget_plan() -> None:
    _file("json").unlink(missing_ok=True)


def log_file() -> Path:
    return _file("log")


@contextmanager
def locked() -> Iterator[None]:
    """Two shells that both run `trainmon start` at login must get one daemon."""
    with _file("lock").open("w") as lock:
        with suppress(OSError):  # Some cluster file systems have no locks.
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def running() -> DaemonNote | None:
    return next((note for note in state_folder.running_daemons() if note.is_background), None)


def launch(plan: Plan, job_pid: int | None) -> DaemonNote:
    """Starts the daemon on the saved plan, and returns once it serves."""
    log = log_file()
    if log.exists() and log.stat().st_size > MAX_LOG_BYTES:
        log.replace(f"{log}.1")
    with log.open("ab") as output:
        began = output.tell()
        daemon = subprocess.Popen(
            # -P: a `monitor.py` in the working folder must not be taken for ours.
            [sys.executable, "-P", "-m", "monitor.cli.background", str(job_pid or 0)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=plan.folder if os.path.isdir(plan.folder) else "/",
            env=os.environ | {"TRAINMON_STATE_DIR": str(state_folder.folder().absolute())},
            start_new_session=True,
        )
    _wait_for(lambda: daemon.poll() is not None or running() is not None)
    if note := running():
        return note
    daemon.terminate()
    said = log.read_bytes()[began:].decode(errors="replace").strip().splitlines() or ["no reason"]
    raise TrainmonError(
        f"the daemon did not start: {said[-1].partition('trainmon: ')[2] or said[-1]}"
    )


def wait_until_healthy(note: DaemonNote) -> None:
    def is_healthy() -> bool:
        with suppress(httpx.HTTPError):
            return httpx.get(f"{note.url.rstrip('/')}/healthz", trust_env=False).is_success
        return False

    if not _wait_for(lambda: is_healthy() or not note.is_running()) or not note.is_running():
        raise TrainmonError(f"the daemon at {note.url} is not healthy: see {log_file()}")


def pass_on_paths(note: DaemonNote, is_done: Callable[[list[str]], bool]) -> None:
    """Has the daemon read the saved plan, and waits until the paths that it watches show that."""
    with suppress(ProcessLookupError):
        os.kill(note.pid, signal.SIGHUP)
    if not _wait_for(lambda: (now := running()) is None or is_done(now.paths), seconds=15):
        raise TrainmonError(f"saved, but the daemon has not taken that up yet: see {log_file()}")


def stop(note: DaemonNote) -> None:
    with suppress(ProcessLookupError):
        os.kill(note.pid, signal.SIGTERM)
    if not _wait_for(lambda: not note.is_running()):
        raise TrainmonError(f"the daemon (pid {note.pid}) has not stopped yet: see {log_file()}")


def _file(suffix: str) -> Path:
    """Login nodes may share the state folder, and each has a daemon of its own."""
    return state_folder.folder("background") / f"{socket.gethostname()}.{suffix}"


def _wait_for(condition: Callable[[], bool], seconds: float = PATIENCE_SECONDS) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
