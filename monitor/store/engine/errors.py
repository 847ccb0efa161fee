"""Trouble with the database that a caller can do something about."""

from monitor.model.errors import TrainmonError


class StoreUnavailable(TrainmonError):
    """Nothing of the transaction can be relied on. Reload from the store, and try again later."""


class RunGone(StoreUnavailable):
    """A run or source was pruned while a collector still had it in memory."""


class LeaseLost(StoreUnavailable):
    """Another collector has taken over this job folder."""


class InUse(TrainmonError):
    """Another collector has this SQLite file."""
