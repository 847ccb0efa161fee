"""Finds the local processes whose output goes to a log, and tells when they have ended."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable

import psutil

# These hand on what they read from a pipe, so the job is at its other end.
_FILTERS = frozenset(
    {"tee", "cat", "ts", "grep", "sed", "awk", "gawk", "mawk", "tr", "rotatelogs", "pv"}
)
# These show a job that runs elsewhere, and it goes on when they stop.
_VIEWERS = frozenset({"tail", "ssh", "kubectl", "oc", "docker", "podman", "journalctl", "sattach"})


def is_alive(process: psutil.Process) -> bool:
    """False for a zombie, and for a stranger that has since been given the same id."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


class Outputs:
    """Where each process's output goes, at one moment. Empty where there is no /proc.

    Links are only read, never followed, so a hung mount cannot hold this up.
    """

    def __init__(self) -> None:
        self._writers: dict[str, set[int]] = defaultdict(set)
        with contextlib.suppress(OSError):
            for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
                for target in _outputs_of(pid):
                    self._writers[target].add(pid)

    def job_of(self, logs: Iterable[str]) -> psutil.Process | None:
        """The oldest living writer, which is the likeliest to last. Paths have no symlinks."""
        return min(self.writers_of(logs), key=lambda p: (p.create_time(), p.pid), default=None)

    def writers_of(self, logs: Iterable[str]) -> list[psutil.Process]:
        targets = list(logs)
        seen = {os.getpid()}
        writers = []
        while targets:
            for pid in self._writers.get(targets.pop(), set()) - seen:
                seen.add(pid)
                with contextlib.suppress(psutil.Error):
                    process = psutil.Process(pid)
                    name = process.name()
                    if name in _FILTERS:
                        targets += [end for end in _links(pid, ["0"]) if end.startswith("pipe:")]
                    elif name not in _VIEWERS and is_alive(process):
                        writers.append(process)
        return writers


def downstream_of(pid: int) -> set[str]:
    """Where a process's output goes, also past `tee` and other filters."""
    targets, filters = _outputs_of(pid), defaultdict(list)
    if any(target.startswith("pipe:") for target in targets):
        for process in psutil.process_iter(["name"]):
            for source in _links(process.pid, ["0"]) if process.info["name"] in _FILTERS else ():
                filters[source].append(process.pid)
    for target in targets:
        if target.startswith("pipe:"):
            targets += [each for reader in filters.pop(target, ()) for each in _outputs_of(reader)]
    return set(targets)


def _outputs_of(pid: int) -> list[str]:
    outputs = _links(pid, ["1", "2"])
    with contextlib.suppress(OSError):
        if outputs and os.readlink(f"/proc/{pid}/exe").endswith("/tee"):
            outputs += _links(pid, set(os.listdir(f"/proc/{pid}/fd")) - {"0"})
    return outputs


def _links(pid: int, descriptors: Iterable[str]) -> list[str]:
    links = []
    for descriptor in descriptors:
        try:
            links.append(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
        except OSError:
            break  # It has ended, or is another user's.
    return links
