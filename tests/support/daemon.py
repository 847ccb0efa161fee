"""The real `trainmon` command, as a process.

with Daemon("watch", folder, "--webhook", receiver.url, state=tmp_path / "state") as daemon:
    run = daemon.wait_for_run(lambda run: run["step"] == 10)
"""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time

import httpx

COMMAND = [sys.executable, "-m", "monitor"]
PATIENCE = 45


def environment(state=None, **more):
    """Ours, less any settings of the developer's own."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("TRAINMON_")}
    return clean | ({"TRAINMON_STATE_DIR": str(state)} if state else {}) | more


def trainmon(*arguments, state=None, env=None, cwd=None):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=environment(state, **(env or {})),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )


def scan(*arguments):
    """The runs that `trainmon scan --json` prints."""
    done = trainmon("scan", *arguments, "--json")
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)["runs"]


def eventually(probe, what="the condition", timeout=PATIENCE, pause=0.03):
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up on {what() if callable(what) else what}"
        time.sleep(pause)
    return value


class Daemon:
    def __init__(self, *arguments, state, env=None, token=None, command=COMMAND, **popen):
        self._command = [*command, *map(str, arguments)]
        if "--port" not in arguments:
            self._command += ["--port", "0"]
        if token:
            self._command += ["--token", token]
        self._environment = environment(state, **(env or {}))
        self._popen = popen
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(headers=headers, timeout=PATIENCE, trust_env=False)
        self.process = None
        self.url = None
        self.stderr = ""
        """All that it has said, over all its starts."""

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()
        self.http.close()

    def start(self, *, wait=True):
        heard = len(self.stderr)
        self.process = subprocess.Popen(
            self._command, env=self._environment, stderr=subprocess.PIPE, text=True, **self._popen
        )
        self._listener = threading.Thread(target=self._listen, args=(self.process,), daemon=True)
        self._listener.start()

        def address():
            found = re.search(r"serving (http://\S+)", self.stderr[heard:])
            assert found or self._listener.is_alive(), f"it exited: {self.stderr[heard:]}"
            return found

        if wait:
            found = eventually(address, lambda: f"the daemon's start; it said: {self.stderr}")
            self.url = self.http.base_url = found[1].rstrip("/")
        return self

    def stop(self, number=signal.SIGTERM):
        """Its exit code."""
        self.process.send_signal(number)
        code = self.process.wait(PATIENCE)
        self._listener.join(5)
        return code

    def kill(self):
        if self.process is not None and self.process.poll() is None:
            self.stop(signal.SIGKILL)

    def get(self, path, **parameters):
        response = self.http.get(path, params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def runs(self):
        return self.get("/api/v1/runs", limit=1000)["runs"]

    def wait_for_run(self, condition=lambda run: True, timeout=PATIENCE):
        return eventually(
            lambda: next(filter(condition, self.runs()), None),
            lambda: f"a run; there are {self.runs()}; the daemon said: {self.stderr}",
            timeout,
        )

    def wait_for_alert(self, kind, state="firing", timeout=PATIENCE):
        def matching(run):
            return [a for a in run["alerts"] if (a["kind"], a["state"]) == (kind, state)]

        return matching(self.wait_for_run(matching, timeout))[-1]

    def _listen(self, process):
        with process.stderr:
            for line in process.stderr:
                self.stderr += line
