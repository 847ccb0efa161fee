"""`trainmon run --restart`, with real processes. The jobs of a test run side by side."""

import os
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil

from tests.support import toy_trainer
from tests.support.daemon import COMMAND, PATIENCE, environment, eventually
from tests.support.logs import loop_log, write_tree
from tests.support.receiver import Receiver, Reply

RESUME = "--resume-with=--resume {checkpoint_path}"


class Job:
    def __init__(self, folder, options, trainer, replies=(), settings=""):
        self.folder, self.receiver = folder, Receiver()
        self.receiver.answer(*replies)
        folder.mkdir()
        (folder / "trainmon.toml").write_text(f"[notify]\ngroup_wait = 0\n{settings}")
        ours = ["run", "--port=0", f"--webhook={self.receiver.url}", "--config=trainmon.toml"]
        theirs = [*toy_trainer.COMMAND, "--output_dir=out", *trainer.split()]
        with (folder / "job.log").open("w") as log:
            self.process = subprocess.Popen(
                [*COMMAND, *ours, "--grace=1", *options, "--", *theirs],
                cwd=folder,
                env=environment(folder / "state"),
                stdout=log,
                stderr=log,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        relay = psutil.Process(self.process.pid) if self.process.poll() is None else None
        for process in [*relay.children(recursive=True), relay] if relay else ():
            process.kill()
        for pid, _, _ in self.launches():
            if psutil.pid_exists(int(pid)) and psutil.Process(int(pid)).name() == "sleep":
                os.kill(int(pid), signal.SIGKILL)
        self.receiver.down()

    @property
    def log(self):
        return (self.folder / "job.log").read_text()

    def wait(self):
        return self.process.wait(2 * PATIENCE)

    def await_line(self, text):
        eventually(lambda: text in self.log, lambda: self.log, 2 * PATIENCE)

    def launches(self):
        """For each: a process id, how many earlier ones still lived, and TRAINMON_CHECKPOINT."""
        return [line.split(" ", 2) for line in (self.folder / "launches").read_text().splitlines()]

    def resumed_from(self):
        assert all(alive == "0" for _, alive, _ in self.launches())
        return [os.path.basename(checkpoint) for _, _, checkpoint in self.launches()[1:]]

    def pages(self):
        bodies = (request.json for request in self.receiver.requests)
        fired = [body["data"]["alert"] for body in bodies if body["type"] == "alert.firing"]
        return [alert for alert in fired if alert["kind"] != "checkpoint_corrupt"]

    def monitor(self):
        children = psutil.Process(self.process.pid).children()
        return next(child for child in children if "run_monitor" in " ".join(child.cmdline()))


def side_by_side(subtests, check, cases):
    with ThreadPoolExecutor(4) as pool:
        outcomes = {name: pool.submit(check, name, *case) for name, case in cases.items()}
    for name, outcome in outcomes.items():
        with subtests.test(name):
            outcome.result()


def test_what_an_earlier_launch_left_in_a_log_is_not_this_jobs_trouble(tmp_path):
    table = "step,loss\n" + "".join(f"{step},nan\n" for step in range(1, 61))
    write_tree(tmp_path / "out", {"train.log": loop_log(1, 60, nan_from=50), "loss.csv": table})
    script = "echo Loading >> out/train.log; echo 1,2.5 >> out/loss.csv; read -r _"
    ours = ["run", "--port=0", "--restart=1", "--watch=out"]
    state = tmp_path / "state"
    with subprocess.Popen(
        [*COMMAND, *ours, "--", "sh", "-c", script],
        cwd=tmp_path,
        env=environment(state),
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as job:

        def losses():
            for file in state.glob("databases/*.db"):
                with closing(sqlite3.connect(file)) as database, suppress(sqlite3.Error):
                    return database.execute("SELECT step, loss FROM records").fetchall()
            return []

        assert eventually(losses) == [(1, 2.5)]
        _, said = job.communicate(b"\n", 2 * PATIENCE)
    assert (job.returncode, b"NaN" in said) == (0, False)


def test_a_job_that_goes_wrong_ends_well_and_is_told_once(tmp_path, subtests):
    def check(fault, kind, options):
        trainer = f"--steps 40 --fault {fault} --worker"
        with Job(tmp_path / fault, ["--restart=2", *options], trainer) as job:
            assert job.wait() == 0, job.log
        assert job.resumed_from() == ["ckpt_000020.pt"]
        assert "step 40/40 loss 1.7" in job.log
        [page] = job.pages()
        assert page["kind"] == kind
        assert "from ckpt_000020.pt (restart 1 of 2). That loses" in page["advice"]

    cases = {
        "hang": ("stall", [RESUME, "--stall-after=3"]),
        "torn-save": ("crash", [RESUME]),
    }
    side_by_side(subtests, check, cases)


def test_a_job_that_cannot_be_helped_is_left_with_the_reason(tmp_path, subtests):
    def check(reason, trainer, code):
        with Job(tmp_path / reason, ["--restart=2"], trainer) as job:
            assert job.wait() == code, job.log
        [page] = job.pages()
        assert (job.resumed_from(), reason in page["advice"]) == ([], True), page

    cases = {
        "before its first step": ("--fault error --fault-step 1", 1),
        "no good checkpoint": ("--fault nan --fault-step 5", -signal.SIGTERM),
        "resume from ckpt_000025.pt, which is not good": ("--fault torn-save", -signal.SIGKILL),
    }
    side_by_side(subtests, check, cases)


def test_it_gives_up_with_an_alert_and_the_jobs_exit_code(tmp_path, subtests):
    def check(reason, limit, restarts):
        with Job(tmp_path / reason, [f"--restart={limit}"], "--fault error --faults 9") as job:
            assert job.wait() == 1, job.log
        last = job.pages()[-1]
        assert (last["kind"], reason in last["summary"]) == ("gave_up", True), last
        assert len(job.resumed_from()) == restarts

    side_by_side(subtests, check, {"restarted 1 time": (1, 1), "at the same step": (9, 2)})


def test_a_killed_monitor_neither_loses_nor_doubles_a_restart(tmp_path):
    trainer = "--steps 40 --fault nan --on-signal ignore --worker"
    with Job(tmp_path / "job", ["--restart=2", RESUME, "--grace=3"], trainer) as job:
        for line in ("is restarting the job", "starting the job again"):
            job.await_line(line)
            job.monitor().kill()
        assert job.wait() == 0, job.log
    assert job.resumed_from() == ["ckpt_000020.pt"]
    assert {(page["id"], page["kind"]) for page in job.pages()} == {(1, "nan")}
    assert job.pages()[0]["advice"].startswith("trainmon is restarting the job from ckpt_000020.pt")


def test_actions_come_before_the_stop_and_one_that_stops_the_job_is_final(tmp_path):
    settings = """
        [[notify.action]]
        name = "look"
        command = ["sh", "-c", "sleep 1; kill -0 {pid} && touch alive"]
        stop_job = true
    """
    with Job(tmp_path / "job", ["--restart=2", RESUME], "--fault nan", settings=settings) as job:
        assert job.wait() == -signal.SIGTERM, job.log
    assert (job.resumed_from(), (job.folder / "alive").exists()) == ([], True)
    assert [page["kind"] for page in job.pages()] == ["nan"]


def test_ctrl_c_is_neither_told_nor_restarted(tmp_path):
    with Job(tmp_path / "job", ["--restart=2"], "") as job:
        job.await_line("step 25/")
        job.process.send_signal(signal.SIGINT)
        assert job.wait() == -signal.SIGINT
    assert (job.resumed_from(), job.receiver.requests) == ([], [])


def test_a_sigterm_to_the_monitor_too_is_told_even_past_a_rate_limit(tmp_path):
    too_many = Reply(429, headers={"Retry-After": "11"})
    with Job(tmp_path / "job", ["--restart=2"], "", replies=[too_many]) as job:
        job.await_line("step 25/")
        job.await_line("serving")
        for process in (job.monitor(), job.process):
            process.terminate()
        assert job.wait() == -signal.SIGTERM
    assert (job.resumed_from(), [page["kind"] for page in job.pages()]) == ([], ["crash"] * 2)
