"""The clock that silences are timed on."""

import time

LONGEST_TURN = 5.0
"""The loop asks for the time far more often than this, unless the process was not running."""


class AwakeClock:
    """Monotonic seconds, less our own pauses, since a suspend may have stopped the job too."""

    def __init__(self) -> None:
        self._asked = time.monotonic()
        self._awake = 0.0

    def __call__(self) -> float:
        now = time.monotonic()
        passed, self._asked = now - self._asked, now
        if passed < LONGEST_TURN:
            self._awake += passed
        return self._awake
