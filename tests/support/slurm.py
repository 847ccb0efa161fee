"""Stand-ins for squeue and sacct, which print what they are given and note each call."""

import os


class Cluster:
    def __init__(self, folder):
        self._folder = folder
        self.path = f"{folder}{os.pathsep}{os.environ['PATH']}"
        for tool in ("squeue", "sacct"):
            script = folder / tool
            script.write_text('#!/bin/sh\necho "$@" >> "$0.calls"\n. "$0.answer"\n')
            script.chmod(0o755)
            self.answer(tool, "")

    def answer(self, tool, rows, error=None):
        self.act(tool, f"echo '{error}' >&2; exit 1" if error else f"printf '{rows}'")

    def act(self, tool, script):
        draft = self._folder / "draft"
        draft.write_text(script)
        draft.replace(self._folder / f"{tool}.answer")

    def calls(self, tool):
        calls = self._folder / f"{tool}.calls"
        return calls.read_text().splitlines() if calls.exists() else []
