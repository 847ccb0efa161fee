"""What an error's text says about why a job died."""

import re

from monitor.model.events import Cause

_SEARCHED_CHARS = 1000

# In order: a GPU fault or a lack of memory is often reported through NCCL.
_CAUSES = {
    Cause.LOSS_SCALE_MINIMUM: r"loss scale already at minimum|minimum loss scale reached"
    r"|in a row due to overflow",
    Cause.DISK_FULL: r"no space left on device|disk quota exceeded|errno (?:28|122)\]|storagefull"
    r"|not enough space on the disk|file write failed|unexpected pos \d+ vs",
    Cause.OUT_OF_MEMORY: r"out of (?:gpu )?memory|outofmemory|\bmemoryerror"
    r"|_alloc_failed|bad_alloc|resource_?exhausted|oom when allocating|unable to allocate \d"
    r"|cudaerrormemoryallocation|not enough memory|can(?:no|')t allocate memory",
    Cause.HARDWARE: r"uncorrectable (?:ecc|nvlink)|ecc error|fallen off the bus|gpu is lost"
    r"|cudaerror(?:ecc|nvlink)|\bxid\b|hardware (?:error|exception)|over nvlink"
    r"|hw exception by gpu",
    Cause.CANCELLED: r"^keyboardinterrupt|interrupted by user|got signal: 2\b"
    r"|killed by signal: interrupt|signals?[ .]sigint",
    Cause.KILLED: r"signalexception|sigtermexception|killed by signal: (?:killed|terminated|hangup)"
    r"|signals?[ .]sig(?:kill|term|hup)",
    Cause.EXCEPTION: r"cuda error: (?:an illegal|device-side|unspecified launch|misaligned)",
    Cause.NCCL: r"(?<![/\w'-])nccl(?![\w-]{0,80}[./]\w)|groupnccl|worknccl|distbackenderror"
    r"|collective operation timeout|watchdog got stuck|heartbeat monitor timed out"
    r"|due to a collective timeout|detected by watchdog",
}
_FOLLOWS_FROM_ANOTHER = (
    r"childfailederror|calledprocesserror|processexitedexception|signalexception|sigtermexception"
    r"|connection (?:closed|reset) by (?:remote )?peer|broken ?pipe|ncclremoteerror"
    r"|remote process exit|communicator was aborted(?!.*timeout)|exited unexpectedly"
    r"|rendezvous\w+error|distnetworkerror|^keyboardinterrupt|^_?queue\.empty|^exception: ?$"
    r"|killed by signal: (?:terminated|interrupt|hangup|aborted)"
)


def both_ends(text: str) -> str:
    """A launcher may put the whole command line before its verdict."""
    if len(text) <= 2 * _SEARCHED_CHARS:
        return text
    return f"{text[:_SEARCHED_CHARS]} {text[-_SEARCHED_CHARS:]}"


def cause_of(text: str) -> Cause:
    lowered = both_ends(text).lower()
    causes = (cause for cause, words in _CAUSES.items() if re.search(words, lowered))
    return next(causes, Cause.EXCEPTION)


def is_echo(text: str) -> bool:
    """Whether the error only follows from another process's death."""
    return bool(re.search(_FOLLOWS_FROM_ANOTHER, both_ends(text).lower()))
