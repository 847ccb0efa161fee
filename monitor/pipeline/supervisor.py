"""What the collector asks of whoever runs it: a scan, or a daemon."""

from sqlalchemy import Connection

from monitor.pipeline.followed_file import FollowedFile
from monitor.pipeline.watched_run import End, WatchedRun


class Supervisor:
    """What is done with runs besides reading them. This base class serves a scan."""

    at_rest = True
    began = float("inf")
    """When the daemon started. Files modified since then were written while it watched."""

    def __init__(self) -> None:
        self.caught_up: set[int] = set()

    def is_history(self, run_id: int) -> bool:
        return run_id not in self.caught_up

    def catch_up(self, run: WatchedRun, files: list[FollowedFile]) -> None:
        """All that was already in the run's files has been read."""
        run.conclude(End.AT_REST)

    def review(
        self, connection: Connection, run: WatchedRun, files: list[FollowedFile], *, moved: bool
    ) -> None:
        """The run has changed, and is about to be saved."""

    def drop(self, run_id: int) -> None:
        self.caught_up.discard(run_id)
