"""Why a file gave no bytes."""

import errno

from monitor.model.errors import TrainmonError

ABSENT = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ELOOP})
"""Nothing is at that path."""

PASSING = frozenset(
    {
        errno.EAGAIN,
        errno.EHOSTDOWN,
        errno.EMFILE,
        errno.ENFILE,
        errno.ENOTCONN,
        errno.ESTALE,
        errno.ETIMEDOUT,
    }
)
"""The mount or the machine is in trouble, not the file."""


class Unreadable(TrainmonError):
    """The file cannot be read as it is."""


class Vanished(Unreadable):
    """The file has gone since it was sighted."""


class Blocked(TrainmonError):
    """The file system is not answering. The file is sighted again when it does."""


def explain(path: str, error: OSError) -> TrainmonError:
    kind = Vanished if error.errno in ABSENT else Blocked if error.errno in PASSING else Unreadable
    return kind(f"{path}: {cause_of(error)}")


def cause_of(error: OSError) -> str:
    text = error.strerror or str(error)
    return text[:1].lower() + text[1:]
