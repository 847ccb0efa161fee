"""What counts as a finding, beside an exception that escapes."""

import logging
from contextlib import contextmanager


class _Swallowed(logging.Handler):
    error = None

    def emit(self, record):
        if record.exc_info and self.error is None:
            self.error = record.exc_info[1]


@contextmanager
def nothing_swallowed():
    """trainmon logs a fault of its own and goes on. This raises the first of them."""
    logger, handler = logging.getLogger("monitor"), _Swallowed()
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    if handler.error is not None:
        raise handler.error


def check_steps(events):
    for event in events:
        for name in ("step", "total_steps", "resumed_from"):
            assert (getattr(event, name, None) or 0) >= 0, event
