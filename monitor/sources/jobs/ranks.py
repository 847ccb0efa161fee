"""Looks among a silent job's processes on this machine for the one rank that cannot run."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import psutil

from monitor.model.alerts import Culprit
from monitor.model.hosts import is_loopback, node_name

# Around torchrun, srun's and mpirun's numbers count nodes, so torch's own comes first.
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_LOCAL_SIZE_VARIABLES = ("LOCAL_WORLD_SIZE", "LOCAL_SIZE")
_STOPPED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
_LOOKS, _LOOK_SECONDS = 5, 0.15
"""Any process is in disk sleep now and then, so only one that stays there is stuck."""
_PATIENCE_SECONDS = 2.0


class _Member(NamedTuple):
    """A rank's own process, or one that it started, such as a data loader's worker."""

    process: psutil.Process
    variables: Mapping[str, str]


def find_culprit(pids: Callable[[], Iterable[int]], *, is_dying: bool) -> Culprit | None:
    """`pids` gives processes of the job, which stand for all their descendants.

    Reading a stuck process's environment can itself get stuck, so another thread does it.
    """
    answer: queue.SimpleQueue[Culprit | None] = queue.SimpleQueue()
    thread = threading.Thread(
        target=lambda: answer.put(_examine(_members(pids()), is_dying)), daemon=True
    )
    thread.start()
    thread.join(_PATIENCE_SECONDS)
    return None if answer.empty() else answer.get()


def _members(pids: Iterable[int]) -> list[_Member]:
    family: set[psutil.Process] = set()
    for pid in sorted(pids):
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(pid)) not in family:
                family |= {process, *process.children(recursive=True)}
    members = []
    for process in sorted(family, key=lambda each: each.pid):
        with contextlib.suppress(psutil.Error):
            members.append(_Member(process, process.environ()))
    return members


def _examine(members: list[_Member], is_dying: bool) -> Culprit | None:
    name = next((n for n in _RANK_VARIABLES if any(n in m.variables for m in members)), "")
    ranks = {m.process: n for m in members if (n := _number(m.variables, name)) is not None}
    if not ranks:
        return None
    variables = next(member.variables for member in members if member.process in ranks)
    present, faults = set(ranks.values()), {}
    # In a job that is going down, it is the victims that exit first, and that dump their cores.
    if not is_dying:
        expected = _local_ranks(variables) if name == "RANK" else set()
        faults = dict.fromkeys(expected - present, "Its process is gone.")
        faults |= {ranks[p]: f"Its process {p.pid} is stuck in I/O." for p in _stuck(ranks)[::-1]}
    faults |= {ranks[p]: f"Its process {p.pid} is stopped." for p in _in(ranks, _STOPPED)[::-1]}
    # If every rank here is in trouble, the cause is more likely one that they share.
    if len(faults) != 1 or not present - faults.keys():
        return None
    [(rank, reason)] = faults.items()
    return Culprit(rank, node_name(variables.get("SLURMD_NODENAME", socket.gethostname())), reason)


def _local_ranks(variables: Mapping[str, str]) -> set[int]:
    """The ranks that were started on this machine, if the launcher says so."""
    rank, local = _number(variables, "RANK"), _number(variables, "LOCAL_RANK")
    for name in _LOCAL_SIZE_VARIABLES:
        if rank is not None and local is not None and (size := _number(variables, name)):
            return set(range(rank - local, rank - local + size))
    is_one_machine = is_loopback(variables.get("MASTER_ADDR", "localhost"))
    is_one_machine &= variables.get("SLURM_NNODES", "1") == "1"
    return set(range(_number(variables, "WORLD_SIZE") or 0)) if is_one_machine else set()


def _stuck(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    stuck = _in(processes, (psutil.STATUS_DISK_SLEEP,))
    for _ in range(_LOOKS - 1):
        time.sleep(_LOOK_SECONDS if stuck else 0)
        stuck = _in(stuck, (psutil.STATUS_DISK_SLEEP,))
    return stuck


def _in(processes: Iterable[psutil.Process], states: tuple[str, ...]) -> list[psutil.Process]:
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found += [process] if process.status() in states else []
    return found


def _number(variables: Mapping[str, str], name: str) -> int | None:
    text = variables.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 7 else None
