"""Where sniffing still looks for `compile_pattern`."""

from monitor.formats.text.cues import compile_pattern

__all__ = ["compile_pattern"]
