"""trainmon: watches ML training jobs through the logs and checkpoints that they already write."""

__version__ = "0.2.0"
