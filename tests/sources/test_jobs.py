import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from monitor.model.errors import TrainmonError
from monitor.model.jobs import JobReport, Liveness
from monitor.sources.jobs import JobWatcher, exits, local, slurm
from monitor.sources.jobs.local import LogWriters, NamedProcess
from monitor.sources.jobs.processes import Outputs, is_alive
from monitor.sources.jobs.queue import Clues
from monitor.sources.settings import SlurmSettings
from tests.support.daemon import eventually

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
ALIVE = JobReport(Liveness.ALIVE)
LATER = 1e6


@pytest.fixture
def start():
    started = []

    def start(*command, **streams):
        started.append(subprocess.Popen(command or ["sleep", "600"], **streams))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def log(tmp_path):
    with (tmp_path.resolve() / "train.log").open("ab") as file:
        yield file


@pytest.fixture
def watch(monkeypatch):
    monkeypatch.setattr(slurm, "is_installed", lambda: False)
    with contextlib.ExitStack() as stack:

        def watch(pid=None, wake=lambda: None):
            watcher = JobWatcher(SlurmSettings(), pid=pid, wake=wake)
            stack.callback(watcher.stop)
            watcher.start()
            return watcher

        yield watch


def next_report(watcher):
    return eventually(watcher.take)[1]


def leave_a_zombie(process):
    process.kill()
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)


@needs_proc
@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_logs_writer_is_alive_until_it_dies_even_unreaped(start, log, watch, stream):
    job, woken = start(**{stream: log}), threading.Event()
    watcher = watch(wake=woken.set)
    watcher.track(1, Clues([log.name], 0))
    assert next_report(watcher) == ALIVE
    assert woken.wait(30)
    leave_a_zombie(job)
    report = next_report(watcher)
    assert (report.liveness, report.exit_code) == (Liveness.GONE, None)
    assert str(job.pid) in report.detail


@needs_proc
def test_the_job_is_found_at_the_far_end_of_filters_and_tee(start, log):
    job = start(stdout=subprocess.PIPE)
    middle = start("cat", stdin=job.stdout, stdout=subprocess.PIPE)
    start("tee", log.name, stdin=middle.stdout, stdout=subprocess.DEVNULL)
    assert eventually(lambda: Outputs().job_of([log.name])).pid == job.pid


@needs_proc
def test_readers_and_viewers_are_not_the_job(start, log):
    with open(log.name) as reading:
        start(stdin=reading)
    start("tail", "-f", os.devnull, stdout=log)
    writers = LogWriters()
    writers.track(1, [log.name])
    writers.look(0)
    writers.look(LATER)
    assert writers.reports == {}


@needs_proc
def test_a_writer_that_hands_over_is_no_death(start, log):
    first, writers = start(stdout=log), LogWriters()
    writers.track(1, [log.name])
    writers.look(0)
    leave_a_zombie(first)
    writers.look(1)
    second = start(stdout=log)
    writers.look(LATER)
    assert writers.reports == {1: ALIVE}
    leave_a_zombie(second)
    writers.look(2 * LATER)
    assert writers.reports == {1: ALIVE}
    writers.look(2 * LATER + local.HANDOVER_SECONDS)
    assert writers.reports[1].liveness is Liveness.GONE


@needs_proc
def test_a_relaunch_out_of_sight_is_unknown_and_one_in_sight_is_alive(start, log, watch):
    job, watcher = start(stdout=log), watch()
    watcher.track(1, Clues([log.name], 0))
    assert next_report(watcher) == ALIVE
    job.kill()
    assert next_report(watcher).liveness is Liveness.GONE
    watcher.track(1, Clues([log.name], 0))
    assert next_report(watcher) == JobReport()
    start(stdout=log)
    assert next_report(watcher) == ALIVE


def test_a_stopped_process_is_alive(start):
    job = start()
    job.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, job.pid, os.WSTOPPED)
    assert is_alive(psutil.Process(job.pid))


def test_a_stranger_with_the_jobs_id_is_not_the_job(start):
    earlier = psutil.Process(start().pid)
    earlier._ident = (earlier.pid, 1.0)  # As if it had begun long before the one with its id.
    assert not is_alive(earlier)


def test_a_pid_speaks_for_every_run_but_a_forgotten_one(start, watch):
    job = start()
    watcher, seen = watch(pid=job.pid), {}
    for run_id in (1, 2, 3):
        watcher.track(run_id, Clues([], 0))
    eventually(lambda: seen.update(watcher.take()) or len(seen) == 3)
    watcher.forget(3)
    job.kill()
    gone = JobReport(Liveness.GONE, detail=f"process {job.pid} is gone")
    assert eventually(watcher.take) == {1: gone, 2: gone}


@needs_proc
def test_a_pid_does_not_speak_for_what_is_written_after_its_end(start, log, watch):
    job = start()
    watcher = watch(pid=job.pid)
    job.kill()
    watcher.track(2, Clues([], 0))
    eventually(lambda: watcher.take().get(2, ALIVE).liveness is Liveness.GONE)
    watcher.track(1, Clues([log.name], 0))
    assert next_report(watcher).liveness is Liveness.GONE
    start(stdout=log)
    watcher.track(1, Clues([log.name], time.time() + 1))
    assert next_report(watcher) == ALIVE


def test_a_new_attempt_is_told_again_that_its_job_lives(start, watch):
    watcher = watch(pid=start().pid)
    for _ in range(2):
        watcher.track(1, Clues([], 0))
        assert next_report(watcher) == ALIVE


@pytest.mark.parametrize("pid", [2**22 + 1, -1, 10**30])
def test_a_wrong_pid_is_a_clear_error(pid):
    with pytest.raises(TrainmonError, match=f"--pid {pid}: no such process"):
        NamedProcess(pid)


@needs_proc
@pytest.mark.parametrize("has_descriptors", [True, False])
def test_one_ending_is_noticed_among_many_jobs(start, tmp_path, monkeypatch, has_descriptors):
    monkeypatch.setattr(exits, "ASKED_A_LOOK", 2)
    if not has_descriptors:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    writers, processes = LogWriters(), []
    open_before = os.listdir("/dev/fd")
    for run_id in range(6):
        with (tmp_path / f"{run_id}.log").open("ab") as file:
            processes.append(start(stdout=file))
        writers.track(run_id, [file.name])
    assert len(writers.look(0)) == 6
    leave_a_zombie(processes[5])
    assert set().union(*map(writers.look, range(1, 5))) == {5}
    assert writers.reports[5].liveness is Liveness.GONE
    writers.close()
    assert len(os.listdir("/dev/fd")) <= len(open_before)
