"""The old address of `Job`, for its one remaining importer."""

from monitor.grouping.job import Job

__all__ = ["Job"]
