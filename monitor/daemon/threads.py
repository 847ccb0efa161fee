"""Work that a daemon repeats in the background."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

JOIN_SECONDS = 3.0
"""A step that hangs on a database holds up the daemon's exit for no longer than this."""


@contextmanager
def repeating(
    name: str, step: Callable[[], float], *, after: float = 0.0, wake: Event | None = None
) -> Iterator[None]:
    """Calls `step` on a thread until the block ends. It returns the seconds until its next call.

    Setting `wake` brings that call forward, and `step` must then clear it.
    """
    woken, is_over = wake or Event(), False

    def run() -> None:
        woken.wait(after)
        while not is_over:
            woken.wait(step())

    thread = Thread(target=run, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over = True
        woken.set()
        thread.join(JOIN_SECONDS)
