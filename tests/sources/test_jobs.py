import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from monitor.model.errors import TrainmonError
from monitor.model.events import Cause
from monitor.model.jobs import JobReport, Liveness
from monitor.sources.jobs import JobWatcher, local, scheduled, slurm, witnesses
from monitor.sources.jobs.local import LogWriters, NamedJob
from monitor.sources.jobs.processes import Outputs, is_alive
from tests.support.daemon import PATIENCE, eventually
from tests.support.slurm import Cluster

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
def watch():
    with contextlib.ExitStack() as stack:

        def watch(pid=None, exit_file=None, wake=lambda: None):
            watcher = JobWatcher(pid=pid, exit_file=exit_file, wake=wake)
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
    watcher.track(1, [log.name], 0)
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
    watcher.track(1, [log.name], 0)
    assert next_report(watcher) == ALIVE
    job.kill()
    assert next_report(watcher).liveness is Liveness.GONE
    watcher.track(1, [log.name], 0)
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
        watcher.track(run_id, [], 0)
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
    eventually(watcher.named_job_is_gone)
    watcher.track(1, [log.name], 0)
    assert next_report(watcher).liveness is Liveness.GONE
    start(stdout=log)
    watcher.track(1, [log.name], time.time() + 1)
    assert next_report(watcher) == ALIVE


def test_a_new_attempt_is_told_again_that_its_job_lives(start, watch):
    watcher = watch(pid=start().pid)
    for _ in range(2):
        watcher.track(1, [], 0)
        assert next_report(watcher) == ALIVE


@pytest.mark.parametrize("pid", [2**22 + 1, -1, 10**30])
def test_a_wrong_pid_is_a_clear_error(pid):
    with pytest.raises(TrainmonError, match=f"--pid {pid}: no such process"):
        NamedJob(pid, None)


def test_the_exit_file_gives_the_code_and_is_waited_for(start, tmp_path):
    job, exit_file = start(), tmp_path / "exit-code"
    exit_file.write_text("    ")
    named, orphaned = (NamedJob(job.pid, str(path)) for path in (exit_file, tmp_path / "none"))
    leave_a_zombie(job)
    for each in (named, orphaned):
        each.look(1)
        assert each.report == ALIVE
    exit_file.write_text("-9\n ")
    for each in (named, orphaned):
        each.look(1 + local.EXIT_FILE_SECONDS)
    assert (named.report.liveness, named.report.exit_code) == (Liveness.GONE, -9)
    assert (orphaned.report.liveness, orphaned.report.exit_code) == (Liveness.GONE, None)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    cluster = Cluster(tmp_path)
    monkeypatch.setenv("PATH", cluster.path)
    monkeypatch.setattr(scheduled, "ASK_SECONDS", 0.05)
    return cluster


@pytest.mark.parametrize(
    ("logs", "job"),
    [
        (["a/slurm-7001.out"], "7001"),
        (["slurm-7001_3.err"], "7001_3"),
        (["slurm-99.out", "train.log", "slurm-100.out"], "100"),
        (["train-7001.log", "slurm-$(x).out"], None),
    ],
)
def test_the_job_id_comes_from_the_logs_name(logs, job):
    assert slurm.job_of(logs) == job


def test_all_jobs_are_asked_about_in_one_call(cluster):
    cluster.answer("squeue", "1|RUNNING|1\n2_3|REQUEUED|9\n2_4|PENDING|8\n")
    reports = slurm.ask(dict.fromkeys(["1", "2_3", "8"], JobReport()))
    assert [reports[job].liveness for job in ("1", "2_3", "8")] == ["alive", "waiting", "waiting"]
    assert cluster.calls("squeue") == ["-h -r -t all -o %i|%T|%A -j 1,2_3,8"]
    assert cluster.calls("sacct") == []


@pytest.mark.parametrize(
    ("row", "code", "cause"),
    [
        ("COMPLETED|0:0", 0, None),
        ("FAILED|1:0", 1, Cause.EXCEPTION),
        ("FAILED|0:9", -9, Cause.KILLED),
        ("CANCELLED by 1001|0:15", -15, Cause.KILLED),
        ("TIMEOUT|0:0", None, Cause.TIME_LIMIT),
        ("OUT_OF_MEMORY|0:125", None, Cause.OUT_OF_MEMORY),
        ("NODE_FAIL|1:0", 1, Cause.HARDWARE),
        ("PREEMPTED|0:0", None, Cause.PREEMPTED),
    ],
)
def test_accounting_tells_how_a_job_ended(cluster, row, code, cause):
    cluster.answer("squeue", "", error="slurm_load_jobs error: Invalid job id specified")
    cluster.answer("sacct", f"7|{row}\n")
    detail = f"sacct: job 7 is {row.split('|')[0]}"
    assert slurm.ask({"7": ALIVE}) == {"7": JobReport(Liveness.GONE, code, cause, detail)}


def test_lagging_accounts_do_not_undo_an_ending(cluster):
    cluster.answer("squeue", "7|TIMEOUT|7\n")
    cluster.answer("sacct", "7|RUNNING|0:0\n")
    assert slurm.ask({"7": ALIVE})["7"].cause is Cause.TIME_LIMIT


def test_with_no_accounting_only_a_job_that_was_seen_is_gone(cluster):
    cluster.answer("sacct", "", error="Slurm accounting storage is disabled")
    reports = slurm.ask({"7": ALIVE, "8": JobReport()})
    assert (reports["7"].liveness, reports["8"].liveness) == (Liveness.GONE, Liveness.UNKNOWN)


@pytest.mark.parametrize(
    "script", ["echo Unable to contact slurm controller >&2; exit 1", "exec sleep 600"]
)
def test_a_silent_controller_proves_nothing(cluster, monkeypatch, script):
    monkeypatch.setattr(slurm, "TIMEOUT_SECONDS", 0.3)
    cluster.act("squeue", script)
    assert slurm.ask({"7": ALIVE}) is None


def test_a_job_is_followed_from_the_queue_to_its_end_and_through_a_requeue(cluster, watch):
    watcher = watch()
    cluster.answer("squeue", "7|PENDING|7\n")
    watcher.track(1, ["slurm-7.out"], 0)
    assert next_report(watcher).liveness is Liveness.WAITING
    cluster.answer("squeue", "7|RUNNING|7\n")
    assert next_report(watcher) == ALIVE
    cluster.answer("squeue", "7|NODE_FAIL|7\n")
    assert next_report(watcher).cause is Cause.HARDWARE
    cluster.answer("squeue", "7|RUNNING|7\n")
    watcher.track(1, ["slurm-7.out"], 0)
    eventually(lambda: watcher.take().get(1) == ALIVE)


def test_an_ended_job_does_not_speak_for_what_is_written_later(cluster):
    heard = queue.SimpleQueue()
    jobs = scheduled.ScheduledJobs(heard.put)
    cluster.answer("squeue", "7|TIMEOUT|7\n")
    jobs.start()
    for written, cause in [(0, Cause.TIME_LIMIT), (time.time() + LATER, None)]:
        jobs.track(1, ["slurm-7.out", "train.log"], written)
        heard.get(timeout=PATIENCE)
        assert jobs.report(1).cause is cause
    jobs.stop()


def test_an_old_report_is_renewed_ahead_of_time_on_request(cluster, watch, monkeypatch):
    monkeypatch.setattr(scheduled, "ASK_SECONDS", LATER)
    monkeypatch.setattr(scheduled, "FRESH_SECONDS", -1)
    watcher = watch()
    cluster.answer("squeue", "7|RUNNING|7\n")
    watcher.track(1, ["slurm-7.out"], 0)
    assert next_report(watcher) == ALIVE
    cluster.answer("squeue", "7|PENDING|7\n")
    assert watcher.refresh(1)
    assert next_report(watcher).liveness is Liveness.WAITING


def test_a_silent_controller_is_not_waited_for_twice(cluster, watch):
    cluster.answer("squeue", "", error="Unable to contact slurm controller")
    watcher = watch()
    watcher.track(1, ["slurm-7.out"], 0)
    eventually(lambda: not watcher.refresh(1))
    assert len(cluster.calls("squeue")) == 1


@needs_proc
@pytest.mark.parametrize("has_descriptors", [True, False])
def test_one_ending_is_noticed_among_many_jobs(start, tmp_path, monkeypatch, has_descriptors):
    monkeypatch.setattr(witnesses, "ASKED_A_LOOK", 2)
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
