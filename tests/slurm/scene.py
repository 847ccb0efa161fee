"""One scenario's folder on the shared cluster, and what the daemons that watch it have said."""

import shlex
import threading
import time

from tests.support import toy_trainer
from tests.support.daemon import COMMAND, environment, eventually

PATIENCE = 100
"""SLURM looks for jobs that are past their time limit only every 30 seconds."""
POLL_SECONDS = 2
TRAIN = shlex.join(toy_trainer.COMMAND)
LOG_NAMES = {"default": (), "custom": ("--output=%x-%j.out", "--error=%x-%j.err")}


def soon(probe, what):
    return eventually(probe, what, PATIENCE, pause=0.25)


class Watcher:
    """A daemon and its webhook. Many scenarios wait on it at once, so they share each look."""

    def __init__(self, daemon, receiver):
        self.daemon, self.receiver = daemon, receiver
        self._lock, self._runs, self._looked = threading.Lock(), [], 0.0

    def runs(self):
        with self._lock:
            if time.monotonic() - self._looked > 0.7:
                self._runs, self._looked = self.daemon.runs(), time.monotonic()
            return self._runs


class Scene:
    def __init__(self, cluster, folder, watchers, log_names, own_receiver):
        self.cluster, self.folder, self.watchers = cluster, folder, watchers
        self.own_receiver = own_receiver
        """Where the jobs under `trainmon run` send their messages."""
        self._log_options, self._jobs = LOG_NAMES[log_names], []
        folder.mkdir()
        folder.chmod(0o777)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cluster.call("scancel", *self._jobs, check=False)

    def submit(self, script, *options, wrap=False):
        (self.folder / "train.sbatch").write_text(f"#!/bin/bash\n{script}\n")
        named = (f"--job-name={self.folder.name}", *self._log_options)
        what = ("--wrap", script) if wrap else ("train.sbatch",)
        command = ("sbatch", "--parsable", *named, *options, *what)
        env = environment(self.folder.parent.parent / "state")
        self._jobs.append(self.cluster.call(*command, cwd=self.folder, env=env))
        return self._jobs[-1]

    def start(self, script=TRAIN, *options):
        """Submits a job, and waits until every daemon has seen it train."""
        job = self.submit(script, *options)
        self.expect(lambda run: (run["step"] or 0) >= 20 and run["job"])
        return job

    def under_run(self, *options, webhook=None):
        """The start of a command line that runs a job under its own monitor."""
        url = webhook or self.own_receiver.url
        return f"exec {shlex.join([*COMMAND, 'run', '--port=0', f'--webhook={url}', *options])} --"

    def scontrol(self, *words):
        self.cluster.call("scontrol", *words)

    def run_out_of_time(self, job):
        self.scontrol("update", f"job={job}", "EndTime=now+1")

    def await_state(self, job, state):
        eventually(lambda: self.cluster.state_of(job) == state, f"{job} {state}", PATIENCE, 1)

    def let_daemons_ask(self):
        time.sleep(2 * POLL_SECONDS + 1)

    def runs_of(self, watcher):
        def is_ours(run):
            return run["folder"].startswith(str(self.folder)) or self._is_our_job(run)

        return list(filter(is_ours, watcher.runs()))

    def expect(self, condition=lambda run: True, count=1, **fields):
        """Waits until each daemon shows just that many runs, all like this. Gives them all."""

        def found(watcher):
            runs = self.runs_of(watcher)
            fit = all(condition(run) and fields.items() <= run.items() for run in runs)
            return runs if fit and len(runs) == count else None

        def shown(watcher):
            keys = ("name", "state", "cause", "step", "attempt", "job", "files")
            return [
                [*map(run.get, keys), [(a["summary"], a["actions"]) for a in run["alerts"]]]
                for run in self.runs_of(watcher)
            ]

        return [
            run
            for watcher in self.watchers
            for run in soon(
                lambda w=watcher: found(w), lambda: (fields, *map(shown, self.watchers))
            )
        ]

    def pages(self, receiver, count=0):
        """The alerts that fired and were sent, each with its run, once there are so many."""

        def sent():
            bodies = [request.json for request in list(receiver.requests)]
            data = [body["data"] for body in bodies if body["type"] == "alert.firing"]
            return [(each["alert"], each["run"]) for each in data if self._is_our_job(each["run"])]

        soon(lambda: len(sent()) >= count, lambda: f"{count} messages; there are {sent()}")
        return sent()

    def expect_one_page(self, kind="crash"):
        """The alert and the run as each daemon sent them."""
        pages = [self.pages(watcher.receiver, 1) for watcher in self.watchers]
        assert [[alert["kind"] for alert, _ in each] for each in pages] == [[kind]] * len(pages)
        return [each[0] for each in pages]

    def restarts(self):
        """How many restart events each daemon has."""
        paths = [(w, f"/api/v1/runs/{self.runs_of(w)[0]['id']}/events") for w in self.watchers]
        return [len(w.daemon.get(path, kind="restart")["events"]) for w, path in paths]

    def _is_our_job(self, run):
        return bool(run["job"]) and run["job"]["name"] == self.folder.name
