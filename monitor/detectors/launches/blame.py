"""Finds the rank and the host to blame for a death, among the many that report it.

A wrong name gets a healthy node drained, so each rule names nobody unless one process, or one
host, stands apart from all the others.
"""

import re
import signal
from collections.abc import Sequence

from monitor.detectors.launches.processes import Processes, only
from monitor.model.alerts import Culprit
from monitor.model.clues import Clue, Sign
from monitor.model.events import Cause, Failure
from monitor.model.hosts import is_address
from monitor.model.run import Attempt

_EXITS = (Sign.EXITED, Sign.TASK_EXITED)
_VICTIM = (Sign.TIMED_OUT, Sign.LOST_PEER)
# A shell adds 128 to the number of a signal.
_ASKED_TO_STOP = (0, -1, -2, -15, 129, 130, 143)
_GRAVITY = {Cause.HARDWARE: 2, Cause.OUT_OF_MEMORY: 1, Cause.DISK_FULL: 1, Cause.KILLED: 1}
_DEEDS = {
    Cause.HARDWARE: "had a hardware fault",
    Cause.OUT_OF_MEMORY: "ran out of memory",
    Cause.DISK_FULL: "ran out of disk space",
    Cause.KILLED: "lost a data-loader worker",
}
_ERROR_NAME = re.compile(r"\b[A-Z]\w*(?:Error|Exception)\b")
_CLEAR_LEAD_SECONDS = 1.0
_TIME_TO_TIME_OUT = 5.0
"""Ranks that wait in one collective time out within so many seconds of one another."""


def find_culprit(attempt: Attempt) -> Culprit | None:
    job = Processes(list(attempt.clues.values()))
    if faults := _own_faults(job):
        return _first_to_fail(job, faults)
    return _absent(job) or _silent(job) or _unreachable(job)


def awaits_table(attempt: Attempt) -> bool:
    """torchrun has reported an exit, and is about to print the ranks and hosts."""
    clues = attempt.clues.values()
    exits = [clue for clue in clues if clue.sign is Sign.EXITED and clue.local_rank is not None]
    return bool(exits) and not any(clue.is_first for clue in exits)


def is_from_a_victim(failure: Failure, attempt: Attempt) -> bool:
    """Whether the error follows from another rank's trouble, or its rank only waited."""
    rank = failure.origin.rank
    signs = {clue.sign for clue in attempt.clues.values() if clue.rank == rank}
    has_waited = rank is not None and Sign.RAISED not in signs and not signs.isdisjoint(_VICTIM)
    return failure.cause is Cause.NCCL or has_waited


def _with(job: Processes, *signs: Sign) -> list[Clue]:
    return [clue for clue in job.clues if clue.sign in signs]


def _own_faults(job: Processes) -> list[Clue]:
    """The errors and the exits that follow from no other process's trouble."""
    victims: set[int | None] = set()
    errors = []
    for clue in job.clues:
        if clue.sign in _VICTIM:
            victims.add(clue.rank)
        elif clue.sign is Sign.RAISED:
            # Once a collective has failed, a rank may raise anything on its way out.
            is_late = clue.rank is not None and clue.rank in victims
            if is_late and clue.cause in (Cause.EXCEPTION, Cause.KILLED):
                continue
            errors.append(clue)
    explained = (victims | {error.rank for error in errors}) - {None}
    stops = _with(job, Sign.TOLD_TO_STOP, Sign.FORCED_TO_STOP)
    stopped = {(clue.source_id, clue.task, clue.pid) for clue in stops}
    exits = _with(job, *_EXITS)
    # An exit says nothing of its own where it may be that of a victim whose error we cannot place.
    is_code_telling = None not in victims and bool(errors or not _with(job, Sign.TIMED_OUT))

    def is_own(clue: Clue) -> bool:
        by_srun, code = clue.sign is Sign.TASK_EXITED, clue.code or 0
        if clue.rank in explained or (clue.source_id, clue.task, clue.pid) in stopped:
            return False
        if clue.cause is Cause.OUT_OF_MEMORY:
            return True
        if code in _ASKED_TO_STOP or (by_srun and job.has_launcher):
            return False
        if code == -signal.SIGKILL and by_srun:
            return clue is exits[0]  # srun itself kills what is left of a step.
        if code == -signal.SIGABRT:
            return not victims  # NCCL's watchdog ends a victim in this way.
        return code < 0 or (is_code_telling and (clue.rank is not None or not victims))

    return errors + list(filter(is_own, exits))


def _gravity(fault: Clue) -> int:
    was_killed = (fault.code or 0) < 0 and fault.code != -signal.SIGABRT
    return _GRAVITY.get(fault.cause or Cause.EXCEPTION, int(was_killed))


def _first_to_fail(job: Processes, faults: list[Clue]) -> Culprit | None:
    if any(fault.cause is Cause.LOSS_SCALE_MINIMUM for fault in faults):
        return None  # All ranks share the loss scale.
    worst = max(map(_gravity, faults))
    gravest = [fault for fault in faults if _gravity(fault) == worst]
    suspects, deed = _suspects(faults, gravest), _deed(gravest[0])
    ranks = {fault.rank for fault in suspects}
    # A node's hardware is at fault even if the job had no other rank or node to compare it with.
    is_hardware = gravest[0].cause is Cause.HARDWARE
    if gravest[0].rank is None and gravest[0].is_repeated and not is_hardware:
        return None
    if first := _clearly_first(gravest if is_hardware else faults):
        return Culprit(first.rank, first.host, f"It was the first to fail: it {_deed(first)}.")
    if len(ranks) == 1 and (job.count > 1 or is_hardware):
        return Culprit(ranks.pop(), only(fault.host for fault in suspects), f"It alone {deed}.")
    if not ranks and (rank := _lone_silent_rank(job)) is not None:
        return Culprit(rank, job.host_of(rank), f"The others waited for it after it {deed}.")
    # A plain error on several ranks is the code's, wherever they ran.
    if len(ranks) < 2 or worst > 0:
        host = only(f.host or "" for f in suspects) if ranks else only(f.host for f in gravest)
        if host and (len(job.hosts) > 1 or is_hardware or gravest[0].task):
            return Culprit(None, host, f"It is the only host where a process {deed}.")
    return None


def _suspects(faults: list[Clue], gravest: list[Clue]) -> list[Clue]:
    """The faults of known ranks that may be the cause."""
    named = [fault for fault in gravest if fault.rank is not None]
    if named and named[0].cause is Cause.HARDWARE:
        return named
    if named and named[0].sign in _EXITS:
        # An error on many ranks follows from that death, but one rank's may have come before it.
        errors = [fault for fault in faults if fault.sign is Sign.RAISED and fault.rank is not None]
        return named + (errors if only(error.rank for error in errors) is not None else [])
    # A bare exit may stand for an error with no prefix, or for one that the launcher hides.
    exits = [fault for fault in faults if fault.sign in _EXITS and fault.rank is not None]
    host = None if named else gravest[0].host
    return named + [fault for fault in exits if host in (None, fault.host)]


def _deed(fault: Clue) -> str:
    if fault.cause in _DEEDS:
        return _DEEDS[fault.cause]
    if fault.sign is Sign.RAISED:
        name = _ERROR_NAME.search(fault.line)
        return f"raised {name[0] if name else 'an error'}"
    code = fault.code or 0
    names = {-each.value: each.name for each in signal.Signals}
    return f"was ended by {names[code]}" if code in names else f"exited with code {code}"


def _clearly_first(faults: Sequence[Clue]) -> Clue | None:
    """One error on several ranks comes from the code or the data, whoever printed it first."""
    faults = [fault for fault in faults if fault.rank is not None]
    is_dated = all(fault.at and fault.sign is Sign.RAISED for fault in faults)
    if not is_dated or len({fault.rank for fault in faults}) < 2:
        return None
    first, *later = sorted(faults, key=lambda fault: fault.at or 0)
    others = [fault for fault in later if fault.rank != first.rank]
    is_shared = any(_words(fault) == _words(first) for fault in others)
    lead = (others[0].at or 0) - (first.at or 0)
    return first if lead >= _CLEAR_LEAD_SECONDS and not is_shared else None


def _words(fault: Clue) -> str:
    return re.sub(r"^.*?(?=\w*(?:Error|Exception|error):)|[\d.]+", "", fault.line)[:40]


def _absent(job: Processes) -> Culprit | None:
    """The ranks that are known never to have begun the collective in which the others waited."""
    waiting = _with(job, Sign.TIMED_OUT)
    awaited = max((clue.collective or 0 for clue in waiting), default=0)
    idle = [clue for clue in _with(job, Sign.IDLE) if (clue.collective or 0) < awaited]
    ranks = {clue.rank for clue in _with(job, Sign.ABSENT) or idle}
    ranks -= {clue.rank for clue in waiting} | {None}
    reason = "never joined the collective in which the others timed out."
    if len(ranks) == 1:
        return Culprit(rank := ranks.pop(), job.host_of(rank), f"It {reason}")
    host = only(job.host_of(rank) or "" for rank in ranks)
    if host and len(job.hosts) > 1:
        return Culprit(None, host, f"{len(ranks)} of its ranks {reason}")
    return None


def _lone_silent_rank(job: Processes) -> int | None:
    heard = {clue.rank for clue in _with(job, *_VICTIM)}
    if not heard - {None}:
        return None
    # A rank whose output is not shown has still aborted, or exited, by itself.
    heard |= {clue.rank for clue in _with(job, *_EXITS) if clue.code in (-signal.SIGABRT, 1)}
    heard -= {None}
    return min(set(range(job.count)) - heard) if len(heard) == job.count - 1 else None


def _silent(job: Processes) -> Culprit | None:
    """Silence alone proves little: the launcher may have stopped the rank before it timed out."""
    waiting, rank = _with(job, Sign.TIMED_OUT), _lone_silent_rank(job)
    if rank is None or not waiting:
        return None
    stops = _with(job, Sign.TOLD_TO_STOP, *_EXITS)
    stopped = min((clue.at for clue in stops if clue.at), default=None)
    began = {clue.rank: clue.at for clue in reversed(waiting) if clue.at}
    had_time = (
        stopped is not None
        and len(began) > 1
        and stopped - max(began.values()) >= _TIME_TO_TIME_OUT
    )
    was_forced = any(clue.rank in (rank, None) for clue in _with(job, Sign.FORCED_TO_STOP))
    # Gloo raises in Python, whose slow exit leaves the others time to raise too.
    is_gloo = bool(stops) and all(clue.cause is Cause.EXCEPTION for clue in waiting)
    if had_time or was_forced or is_gloo:
        return Culprit(rank, job.host_of(rank), "It stayed silent while the others timed out.")
    return None


def _unreachable(job: Processes) -> Culprit | None:
    """The one host that others lost touch with, and that itself lost touch with nobody."""
    reports = [clue for clue in _with(job, Sign.LOST_PEER) if clue.address]
    reporters = {clue.host for clue in _with(job, *_VICTIM)} - {None}
    host = only({job.host_at(clue.address or "") for clue in reports} - reporters)
    # A bare address that only one host names may be that host's own.
    if host and reporters and (len(reporters) > 1 or not is_address(host)):
        return Culprit(None, host, "The other hosts lost their connections to it.")
    return None
