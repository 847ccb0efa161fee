"""What a line shows of one process of a distributed job, from which the blame is worked out."""

from enum import StrEnum

from monitor.model.events import Cause, Event


class Sign(StrEnum):
    STARTED = "started"
    """The line says only where the process runs."""
    RAISED = "raised"
    """The error is its own."""
    TIMED_OUT = "timed_out"
    LOST_PEER = "lost_peer"
    """Its error follows from another process's death."""
    IDLE = "idle"
    """It had no unfinished collective when another rank timed out."""
    ABSENT = "absent"
    """Another rank reports that it never joined a collective."""
    EXITED = "exited"
    TASK_EXITED = "task_exited"
    """srun says so, whose task may be a rank or a launcher."""
    TOLD_TO_STOP = "told_to_stop"
    FORCED_TO_STOP = "forced_to_stop"
    """It ignored its launcher's SIGTERM, and was sent SIGKILL."""


class Clue(Event, kw_only=True, omit_defaults=True):
    """Each line names its process in its own way. What it leaves out is None."""

    sign: Sign
    rank: int | None = None
    local_rank: int | None = None
    task: int | None = None
    """srun's number, which is a rank or a node."""
    host: str | None = None
    pid: int | None = None
    gpu: str | None = None
    """Its PCI bus, such as `4b`."""
    address: str | None = None
    """The host's own if the process has `STARTED`, and otherwise that of the peer that it lost."""
    world_size: int | None = None
    cause: Cause | None = None
    code: int | None = None
    """The exit code, which is negative for a signal."""
    collective: int | None = None
    """The number of the last one that it began."""
    is_first: bool = False
    """It is the first exit that its launcher saw, which torchrun calls the root cause."""
    is_repeated: bool = False
    """The same error came again, so with no prefix it may be from several ranks."""
    source_id: int = 0

    @property
    def key(self) -> str:
        """Clues with one key say the same."""
        names = (self.rank, self.local_rank, self.task, self.host, self.pid, self.source_id)
        facts = (self.sign, *names, self.address, self.world_size, self.cause)
        return " ".join("" if fact is None else str(fact) for fact in facts)
