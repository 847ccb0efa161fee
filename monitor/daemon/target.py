"""What a daemon is to watch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from monitor.daemon.receipts import Issuer
from monitor.daemon.restart_rules import RestartRules
from monitor.model.files import Cursor, FileSeen, Sighting
from monitor.sources.jobs.relayed import RelayedJob


@dataclass(frozen=True)
class Target:
    paths: Sequence[str]
    pid: int | None = None
    job: RelayedJob | None = None
    """The one that `trainmon run` started. The daemon ends with it."""
    launched: float | None = None
    """When `trainmon run` started the job."""
    earlier_ends: dict[str, Cursor] = field(default_factory=dict)
    """Where its files ended then."""
    issuer: Issuer | None = None
    restart: RestartRules | None = None

    def job_pid(self) -> int | None:
        return self.job.status.pid if self.job else self.pid

    def news_in(self, sightings: Sequence[Sighting]) -> list[Sighting]:
        """What an earlier launch left in the output folder is not this job's trouble."""
        if self.launched is None:
            return list(sightings)
        return [
            seen
            for seen in sightings
            if not isinstance(seen, FileSeen)
            or seen.modified >= self.launched
            or seen.named
            or seen.root == self.paths[0]  # The relay's copy, whatever its disk's clock says.
        ]
