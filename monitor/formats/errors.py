"""Why a document gave no events."""

from monitor.model.errors import TrainmonError


class Unreadable(TrainmonError):
    """It is malformed, or beyond a limit."""


class HalfWritten(TrainmonError):
    """It stops short: a normal state while it is being rewritten, and a cut file at rest."""
