"""The standard streams, so that output that is lost never ends in exit code 1, "an alert fired"."""

import io
import os
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from monitor.model.errors import TrainmonError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Stdout(io.FileIO):
    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # Keeps Python's last flush quiet.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if isinstance(error, BrokenPipeError):
                sys.exit(128 + signal.SIGPIPE)  # The reader, such as `head`, has had enough.
            raise TrainmonError(f"stdout: {error.strerror}") from None


def prepare_streams() -> None:
    # A closed one would be taken over by the next file that is opened, such as the database.
    with suppress(OSError):
        while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
            os.set_inheritable(spare, True)
        os.close(spare)
    sys.stdout = io.TextIOWrapper(
        io.BufferedWriter(_Stdout(1, "w", closefd=False)),
        getattr(sys.stdout, "encoding", None),
        getattr(sys.stdout, "errors", None),
        line_buffering=os.isatty(1),
    )
