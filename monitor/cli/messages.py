"""trainmon's own messages, which go to stderr."""

import logging
import re
import sys

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """Log text and file names must not be able to drive the terminal."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = f"{self.formatTime(record, self.datefmt)} " if self.datefmt else ""
        return f"{time}trainmon: {harmless(super().format(record))}"


def log_to_stderr(*, with_time: bool = False) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(datefmt="%Y-%m-%d %H:%M:%S" if with_time else None))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("monitor").setLevel(logging.INFO)
