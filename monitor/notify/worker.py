"""A background thread that retries after errors, and can be given a deadline to finish by."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod

from monitor.model.errors import TrainmonError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
_FAULT_RETRY_SECONDS = 5.0
_GRACE_SECONDS = 1.0


class Worker(ABC):
    def __init__(self, name: str) -> None:
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._woken = threading.Event()
        self._deadline = math.inf
        self._trouble = ""

    @abstractmethod
    def work(self) -> float | None:
        """Does what is due. Returns the seconds until more is, or None if nothing is left."""

    def idle_seconds(self) -> float | None:
        """How long to sleep with no work left. None means until `wake` is called."""
        return None

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def alive(self) -> bool:
        return self._thread.is_alive()

    def finish_by(self, deadline: float) -> None:
        """Ends the thread once no work is left that could be done before that monotonic time."""
        self._deadline = deadline
        self.wake()

    def join(self) -> None:
        if self.alive():
            self._thread.join(self.time_left + _GRACE_SECONDS)

    @property
    def finishing(self) -> bool:
        return self._deadline < math.inf

    @property
    def is_held_up(self) -> bool:
        return bool(self._trouble)

    @property
    def time_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def _run(self) -> None:
        while self.time_left:
            self._woken.clear()
            # Work that began before the call to finish may have missed the last change.
            is_last = self.finishing
            pause = self._try_work()
            if is_last and (pause is None or pause >= self.time_left):
                return
            self._woken.wait(self.idle_seconds() if pause is None else pause)

    def _try_work(self) -> float | None:
        try:
            pause = self.work()
        except Exception as error:
            expected = isinstance(error, TrainmonError)
            if self._trouble != type(error).__name__:
                what = error if expected else "an internal error"
                log.warning("%s is held up: %s", self._thread.name, what, exc_info=not expected)
            self._trouble = type(error).__name__
            return _RETRY_SECONDS if expected else _FAULT_RETRY_SECONDS
        self._trouble = ""
        return pause
