"""Files as the follower finds them, and what they turn out to hold."""

from enum import StrEnum

from msgspec import Struct

from monitor.model.run import Checkpoint

FLUSH_SECONDS = 5.0
"""A buffered file may be written this much later than the job printed to it."""


class FileKind(StrEnum):
    LOG = "log"
    """Console output."""
    METRICS = "metrics"
    """JSON Lines of readings."""
    TABLE = "table"
    """CSV of readings."""
    EVENTS = "events"
    """A TensorBoard event file."""
    DOCUMENT = "document"
    """A config or `trainer_state.json`: rewritten whole, so read whole."""


class FileSeen(Struct, frozen=True):
    """A file is new, or has changed. Paths are absolute."""

    path: str
    root: str
    """The watched folder that it lies in: for a glob its fixed part, for a file its parent."""
    size: int
    modified: float
    named: bool = False
    """The user named this very file, rather than its folder or a pattern."""


class FileGone(Struct, frozen=True):
    path: str


class FileSkipped(Struct, frozen=True):
    path: str
    reason: str
    trouble: bool = False
    """It might be a log but cannot be read, so the user should hear of it."""
    lifted: bool = False
    """This reason, told earlier, no longer holds."""


class CheckpointSeen(Struct, frozen=True):
    """A checkpoint is new, has changed or was deleted."""

    checkpoint: Checkpoint
    root: str


Sighting = FileSeen | FileGone | FileSkipped | CheckpointSeen


class Cursor(Struct, frozen=True):
    """How far a file has been read, and enough about it to notice when it is another file."""

    offset: int = 0
    inode: int | None = None
    head_digest: str = ""
    tail_digest: str = ""
    modified: float = 0.0
    previous: "Cursor | None" = None
    """Where the last file that was moved aside was left."""


class Chunk(Struct, frozen=True):
    data: bytes
    cursor: Cursor
    """Where to go on from, once `data` is safely stored."""
    modified: float
    more: bool
    """More bytes were already there."""
    rewound: bool = False
    """What was read before is gone, and `data` is the start of new content."""
    rotated: bool = False
    """With `rewound`: the old content was moved aside, so the same launch may be going on."""


class Note(Struct, frozen=True):
    """Something that trainmon cannot see or could not read, and what to do about it."""

    code: str
    text: str
    fix: str | None = None
