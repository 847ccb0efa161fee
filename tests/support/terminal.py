"""The `trainmon` command on a pseudo-terminal, and checks that its commands share."""

import os
import pty
import re
import subprocess
import termios
import threading
from contextlib import suppress

from tests.support.daemon import COMMAND, PATIENCE, environment, eventually

COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:3[0-8]|9[0-7])[;m]")
_STYLE = re.compile(r"\x1b\[[\d;]*m")
_OF_THE_DEVELOPERS_TERMINAL = ("NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES", "TTY_COMPATIBLE")


class Terminal:
    def __init__(self, *arguments, columns=100, lines=30, env=None):
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (lines, columns))
        variables = environment(os.environ["TRAINMON_STATE_DIR"], TERM="xterm-256color")
        for name in _OF_THE_DEVELOPERS_TERMINAL:
            variables.pop(name, None)
        self.process = subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            env=variables | (env or {}),
            stdin=theirs,
            stdout=theirs,
            stderr=subprocess.DEVNULL,
        )
        os.close(theirs)
        self.raw = b""
        self._reader = threading.Thread(target=self._read, args=(ours,), daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.wait()

    @property
    def output(self):
        return self.raw.decode(errors="replace").replace("\r\n", "\n")

    @property
    def text(self):
        return _STYLE.sub("", self.output)

    def wait(self):
        self.process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        return self

    def wait_for(self, words):
        eventually(lambda: words in self.text, lambda: f"{words!r} in {self.text}")

    def _read(self, descriptor):
        with suppress(OSError):  # Linux ends a terminal's output with EIO.
            while data := os.read(descriptor, 65536):
                self.raw += data
        os.close(descriptor)


def refusal(done):
    """The one line that a wrong call gets."""
    assert done.returncode == 2, done.stderr
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    return line


def unwrapped(text):
    return " ".join(text.split())
