"""What happens to files, against the real daemon. No reading may be lost or counted twice."""

import gzip
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.checkpoints import save, trainer_files
from tests.support.daemon import COMMAND, Daemon, eventually, scan
from tests.support.following import append, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's own means")


def steps(first, last, loss=None):
    return b"".join(
        b"iter %d: loss %s, time 120.51ms, mfu 35.20%%\n" % (n, loss or b"%.4f" % (3 - n / 1000))
        for n in range(first, last + 1)
    )


def reached(daemon, step, name="job"):
    return daemon.wait_for_run(lambda run: (run["name"], run["step"]) == (name, step))


def assert_read_once(daemon, last):
    """A line read twice would take the steps back, which shows as a second attempt."""
    run = reached(daemon, last)
    assert (run["metrics"]["loss"]["count"], run["attempt"], run["alerts"]) == (last, 1, [])
    assert len(daemon.runs()) == 1


@pytest.fixture
def log(tmp_path):
    return write(tmp_path / "job/train.log", steps(1, 20))


@pytest.fixture
def watch(tmp_path):
    @contextmanager
    def watch(*arguments, **options):
        with Daemon("watch", *arguments, state=tmp_path / "state", **options) as daemon:
            yield daemon
            assert daemon.http.get("/healthz").status_code == 200
            assert daemon.stop() == 0
            assert "Traceback" not in daemon.stderr

    return watch


@pytest.fixture
def daemon(watch, log):
    with watch(log.parent) as daemon:
        reached(daemon, 20)
        yield daemon


@contextmanager
def unobserved(daemon):
    """The daemon finds all that is done in here at once, between two of its looks."""
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def behind(*wrapper):
    """The command, run through a wrapper; skips the test where the wrapper does not work."""
    if not shutil.which(wrapper[0]) or subprocess.run([*wrapper, "true"]).returncode:
        pytest.skip(f"{wrapper[0]} is not available here")
    return [*wrapper, *COMMAND]


def test_rotation_by_rename(daemon, log):
    with unobserved(daemon):
        append(log, steps(21, 25))
        old = log.rename(log.with_name("train.log.1"))
        write(log, b"")
    append(old, steps(26, 30))
    reached(daemon, 30)
    append(log, steps(31, 40))
    assert_read_once(daemon, 40)


def test_rotation_and_compression_while_the_daemon_is_down(daemon, log):
    daemon.kill()
    write(log.with_name("train.log.2.gz"), gzip.compress(log.read_bytes() + steps(21, 25)))
    write(log.with_name("train.log.1"), steps(26, 30))
    write(log, steps(31, 35))
    reached(daemon.start(), 35)
    daemon.kill()
    append(log, steps(36, 40))
    assert_read_once(daemon.start(), 40)
    assert [run["metrics"] for run in scan(log.parent)] == [daemon.runs()[0]["metrics"]]


def test_a_log_moved_aside_under_any_name_is_no_second_run(daemon, log):
    with unobserved(daemon):
        append(log, steps(21, 25))
        log.rename(log.with_name("first-part.txt"))
        write(log, steps(26, 30))
    reached(daemon, 30)
    daemon.kill()
    append(log, steps(31, 40))
    assert_read_once(daemon.start(), 40)


@pytest.mark.parametrize("mode", ["ab", "r+b"], ids=["appending", "keeping its offset"])
def test_rotation_by_copy_and_truncate(daemon, log, mode):
    with log.open(mode, buffering=0) as writer, unobserved(daemon):
        writer.seek(0, os.SEEK_END)
        writer.write(steps(21, 30))
        shutil.copy(log, log.with_name("train.log.1"))
        os.truncate(log, 0)
        writer.write(steps(31, 40))
    assert_read_once(daemon, 40)


def test_a_relaunch_overwrites_the_log_and_outgrows_it(daemon, log):
    with unobserved(daemon):
        write(log, steps(1, 10) + steps(11, 40, loss=b"2.9000"))
    run = reached(daemon, 40)
    assert (run["attempt"], run["metrics"]["loss"]["count"]) == (2, 40)
    assert daemon.get(f"/api/v1/runs/{run['id']}/metrics/loss")["values"][14] == 2.9


def test_a_log_replaced_by_rsync(daemon, log):
    for last in (30, 40):
        write(log.with_name(".train.log.Xa81bQ"), steps(1, last)).rename(log)
        assert_read_once(daemon, last)


def test_the_watched_folder_deleted_and_made_again(daemon, log):
    shutil.rmtree(log.parent)
    write(log, steps(1, 5, loss=b"3.5000"))
    assert reached(daemon, 5)["attempt"] == 2
    append(log, steps(6, 9, loss=b"nan"))
    assert daemon.wait_for_alert("nan")["step"] == 6


def test_link_loops_and_a_fifo(daemon, log):
    for name, target in {"self.log": "self.log", "up": "..", "again.log": "train.log"}.items():
        log.with_name(name).symlink_to(target)
    os.mkfifo(log.with_name("pipe.log"))
    append(log, steps(21, 40))
    assert_read_once(daemon, 40)


def test_no_permission_is_said_and_the_log_is_read_once_it_is_given(watch, log, tmp_path):
    secret = write(tmp_path / "job/secret/train.log", steps(1, 7))
    secret.chmod(0)
    # Root reads anything, unless it gives up the right to.
    powerless = ("setpriv", "--bounding-set=-dac_override,-dac_read_search")
    with watch(log.parent, command=behind(*powerless) if os.geteuid() == 0 else COMMAND) as daemon:
        reached(daemon, 20)
        eventually(lambda: f"{secret}: permission denied" in daemon.stderr, lambda: daemon.stderr)
        secret.chmod(0o644)
        reached(daemon, 7, "secret")


def test_nul_holes_that_fill_and_that_do_not(daemon, log):
    late, size = steps(26, 30), len(steps(1, 25))
    append(log, steps(21, 25) + bytes(len(late)) + steps(31, 35))
    reached(daemon, 25)
    with log.open("r+b") as file:
        file.seek(size)
        file.write(late)
    append(log, bytes(5000) + steps(36, 40))
    assert_read_once(daemon, 40)


def test_writes_that_raise_no_event(daemon, log, tmp_path):
    # inotify tells a folder only of writes made through that folder's own names.
    os.link(log, tmp_path / "back-door")
    append(tmp_path / "back-door", steps(21, 40))
    assert_read_once(daemon, 40)


def test_polling_finds_new_jobs_lines_and_checkpoints(watch, tmp_path):
    with watch(tmp_path / "jobs", "--poll") as daemon:
        log = write(tmp_path / "jobs/job/train.log", steps(1, 20))
        reached(daemon, 20)
        append(log, steps(21, 40))
        assert_read_once(daemon, 40)
        save(log.parent / "checkpoint-40", trainer_files(40))
        daemon.wait_for_run(lambda run: run["last_good_checkpoint"] == "checkpoint-40")


@pytest.mark.parametrize(("limit", "value"), [("watches", 1), ("instances", 0)])
def test_the_inotify_limit_is_reached(watch, tmp_path, limit, value):
    log = write(tmp_path / "jobs/job/train.log", steps(1, 20))
    # A user namespace has limits of its own, so the machine's stay as they are.
    script = f'echo {value} > /proc/sys/user/max_inotify_{limit} && exec "$@"'
    command = behind("unshare", "--user", "--map-root-user", "sh", "-c", script, "sh")
    with watch(tmp_path / "jobs", command=command) as daemon:
        reached(daemon, 20)
        append(log, steps(21, 40))
        assert_read_once(daemon, 40)
        eventually(lambda: "No file-system events" in daemon.stderr)
        assert daemon.stderr.count("No file-system events") == 1


HANGING = """
import os, runpy, sys, time
call, switch = sys.argv.pop(1), sys.argv.pop(1)
real = getattr(os, call)

def hanging(path, *arguments, **options):
    while "/hung" in str(path) and os.access(switch, os.F_OK):
        time.sleep(0.05)
    return real(path, *arguments, **options)

setattr(os, call, hanging)
runpy.run_module("monitor", run_name="__main__")
"""


@pytest.mark.parametrize("call", ["open", "stat"])
def test_a_hung_mount_is_no_stall_and_other_runs_go_on(watch, log, tmp_path, call):
    hung, switch = tmp_path / "hung/train.log", tmp_path / "switch"
    command = [sys.executable, "-c", HANGING, call, str(switch)]
    with watch(log.parent, hung.parent, "--stall-after", "4", command=command) as daemon:
        write(hung, steps(1, 20))
        reached(daemon, 20, "hung")
        switch.touch()
        append(hung, steps(21, 30))
        append(log, steps(21, 24, loss=b"nan"))
        daemon.wait_for_alert("nan")
        # The other run falls silent later than the hung one, so its stall shows that time is up.
        daemon.wait_for_alert("stall")
        assert reached(daemon, 20, "hung")["alerts"] == []
        switch.unlink()
        assert reached(daemon, 30, "hung")["metrics"]["loss"]["count"] == 30
        switch.touch()  # Nor does it keep the daemon from stopping.
        append(hung, steps(31, 32))
