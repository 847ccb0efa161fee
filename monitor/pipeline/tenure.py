"""The old name of `Ownership`, for its one remaining importer."""

from monitor.pipeline.ownership import Ownership

Tenure = Ownership
