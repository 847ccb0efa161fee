"""Console logs and JSON Lines: bytes are cut into records, and each goes to the formats it fits."""

from monitor.formats.text.engine import TextParser

__all__ = ["TextParser"]
