"""Tells a rank's own error from one that only follows from another rank's trouble."""

import re

from msgspec import structs

from monitor.formats.text.causes import is_echo
from monitor.formats.text.declarations import ADDRESS
from monitor.model.clues import Clue, Sign
from monitor.model.events import Cause, Failure, Origin
from monitor.model.hosts import node_name

LINE_CHARS = 200

_TORCH_PREFIX = re.compile(r"\[rank(\d{1,9})\]:")
_LOCAL_PREFIX = re.compile(r"\[(?:default|trainer|worker)_?(\d{1,9})\]:")
_TASK_PREFIX = re.compile(r" *(\d{1,9}): ")
_GROUP_RANK = re.compile(r"\[(?:PG (?:ID )?0 [^\]]{0,60})?Rank (\d{1,9})\]")

_COUNTERS = re.compile(
    r"(?i)last enqueued (?:NCCL )?work: (-?\d{1,18}), last completed (?:NCCL )?work: (-?\d{1,18})"
)
_SEQUENCE = re.compile(r"SeqNum=(\d{1,18})")
_TIME_OUT = re.compile(
    r"(?i)collective operation timeout|timed out waiting \d+ ?ms|timeout caused pair closure"
    r"|monitoredbarrier|(?:socket|wait) timeout|timed out after \d+ seconds waiting"
    r"|store.{0,40}time(?:d )?out|operation timed out!"
)
# Whatever fails between ranks is as likely to be the other side's doing.
_BETWEEN_RANKS = re.compile(
    r"(?i)gloo|c10d|tcpstore|\bDist[a-z]+Error|socket (?:unexpectedly )?closed|failed to recv"
    r"|mismatch between collectives|peer GPU|actordied|rayactorerror|horovod has been shut down"
    r"|coordination ?service"
)
_PEER = re.compile(rf"(?:by (?:remote )?peer|(?:Read|Write) error) {ADDRESS}")
_LOADER = re.compile(r"DataLoader worker(?!.*signal: (?:Terminated|Interrupt|Hangup))")
# `ranks.toml` has the first two. A stuck watchdog saw no time-out, and an abort follows an error.
# A connection of Python's own may be to a data store as well as to a rank.
_SAYS_NOTHING = re.compile(
    r"^srun: |NVRM: Xid|watchdog got stuck|Heartbeat monitor|Python error: Aborted|signal 6 "
    r"|\b(?:ConnectionReset|BrokenPipe)Error"
)


def clue_of(failure: Failure) -> Clue | None:
    """What an error shows of the process that printed it."""
    text, cause = failure.line, failure.cause
    if failure.final or cause is Cause.CANCELLED or _SAYS_NOTHING.search(text):
        return None
    clue = structs.replace(printer_of(text, failure.origin), at=failure.at)
    if counters := _COUNTERS.search(text):
        is_idle = counters[1] == counters[2] and "Received a" in text and "local rank" not in text
        clue.sign, clue.collective = Sign.IDLE if is_idle else Sign.TIMED_OUT, int(counters[1])
    elif _TIME_OUT.search(text):
        sequence = _SEQUENCE.search(text)
        clue.sign, clue.cause = Sign.TIMED_OUT, cause
        clue.collective = int(sequence[1]) if sequence else None
    elif _follows_from_a_peer(text, cause):
        peer = _PEER.search(text)
        clue.sign, clue.address = Sign.LOST_PEER, node_name(peer["address"] if peer else None)
    elif _LOADER.search(text) or not (cause is Cause.KILLED or _is_a_wrapper(failure)):
        words = (failure.lines or (text,))[-1].strip()
        clue.sign, clue.cause, clue.line = Sign.RAISED, cause, words[:LINE_CHARS]
    else:
        return None
    return clue


def printer_of(text: str, origin: Origin) -> Clue:
    """Only torch's own prefix is sure to be a global rank: srun's and torchrun's may not be."""
    clue = Clue(sign=Sign.STARTED, host=node_name(origin.host), pid=origin.pid)
    task, local = _TASK_PREFIX.match(text), _LOCAL_PREFIX.search(text, 0, 100)
    clue.task, clue.local_rank = int(task[1]) if task else None, int(local[1]) if local else None
    if ranks := _TORCH_PREFIX.findall(text, 0, 100) or _GROUP_RANK.findall(text)[:1]:
        clue.rank = int(ranks[-1])
    elif not (task or local):
        clue.rank = origin.rank
    return clue


def _follows_from_a_peer(text: str, cause: Cause) -> bool:
    if _LOADER.search(text):
        return False
    if cause is Cause.EXCEPTION or "peer GPU" in text:
        return is_echo(text) or bool(_BETWEEN_RANKS.search(text))
    return cause is Cause.NCCL


def _is_a_wrapper(failure: Failure) -> bool:
    """It passes on an error that it does not show, or is a traceback that was cut short."""
    return failure.echo and failure.cause is Cause.EXCEPTION
