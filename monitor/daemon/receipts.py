"""Keeps a job under `trainmon run` from being reported again by a `watch` that sees it too.

The two may share only the state folder. There the monitor of `run` keeps a receipt for its job's id
and logs, for as long as its messages get through. When a receipt lapses, the `watch` takes over.
"""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from monitor import state_folder
from monitor.daemon.threads import repeating
from monitor.model.errors import TrainmonError
from monitor.sources.jobs.processes import downstream_of

RENEW_SECONDS = 5.0
LAPSE_SECONDS = 60.0
EPILOGUE_SECONDS = 60.0
"""A job's script may write for this long after `trainmon run`, and that is no new trouble."""
KEEP_SECONDS = 7 * 86400.0
_POLL_SECONDS = 1.0


class Receipt(Enum):
    TELLING = auto()
    TOLD = auto()
    """The job has ended, and every message about it was delivered."""
    SUCCEEDED = auto()
    """The same, with exit code 0. A failure in its log is then a later command's."""
    LAPSED = auto()


FINAL = (Receipt.TOLD, Receipt.SUCCEEDED)


class Issuer(NamedTuple):
    names: Sequence[str]
    """The job id and log paths under which a `watch` may know the job."""
    folder: str
    """The job folder of the monitor's own run."""
    has_channels: bool
    """Without any, its alerts go out only through a database that it shares."""


def names_of_this_job() -> list[str]:
    """Its SLURM id, and the files that our stdout and stderr go to."""
    streams = downstream_of(os.getpid())
    task = "_".join(os.environ.get(f"SLURM_ARRAY_{part}_ID", "") for part in ("JOB", "TASK"))
    job_id = task.strip("_") or os.environ.get("SLURM_JOB_ID")
    return [*filter(os.path.isfile, streams), *filter(None, [job_id])]


def issue(issuer: Issuer, receipt: Receipt) -> None:
    with contextlib.suppress(OSError, TrainmonError):
        for name in issuer.names:
            path = _path(state_folder.folder("receipts"), name)
            draft = path.with_suffix(f".{os.getpid()}")
            draft.write_text(json.dumps([receipt.name, issuer]))
            draft.replace(path)


@contextlib.contextmanager
def renewed(issuer: Issuer, receipt: Callable[[], Receipt | None]) -> Iterator[None]:
    """Keeps the job's receipts as `receipt` says, which gives None while it cannot tell."""
    issued, due = None, 0.0

    def renew() -> float:
        nonlocal issued, due
        if (now := receipt()) and (now is not issued or time.monotonic() >= due):
            issue(issuer, now)
            issued, due = now, time.monotonic() + RENEW_SECONDS
        return _POLL_SECONDS

    try:
        with (
            repeating("old receipts", _clear_old),
            repeating("receipts", renew, after=_POLL_SECONDS),
        ):
            yield
    finally:
        last = receipt()
        issue(issuer, last if last in FINAL else Receipt.LAPSED)


def find(names: Iterable[str], written: float) -> tuple[Receipt, Issuer] | None:
    """The newest receipt under these log paths and job ids. `written` is the logs' latest time."""
    found = []
    with contextlib.suppress(OSError, TrainmonError):
        folder = state_folder.folder() / "receipts"
        for path in (_path(folder, name) for name in names) if folder.exists() else ():
            with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
                kind, fields = json.loads(path.read_text())
                found.append((path.stat().st_mtime, Receipt[kind], Issuer(*fields)))
    if not found:
        return None
    issued, receipt, issuer = max(found, key=lambda each: each[0])
    if receipt in FINAL:
        return (receipt, issuer) if written <= issued + EPILOGUE_SECONDS else None
    return receipt if time.time() - issued < LAPSE_SECONDS else Receipt.LAPSED, issuer


def _path(folder: Path, name: str) -> Path:
    return folder / hashlib.sha256(os.fsencode(name)).hexdigest()[:32]


def _clear_old() -> float:
    with contextlib.suppress(OSError, TrainmonError):
        for receipt in state_folder.folder("receipts").iterdir():
            if time.time() - receipt.stat().st_mtime > KEEP_SECONDS:
                receipt.unlink(missing_ok=True)
    return KEEP_SECONDS
