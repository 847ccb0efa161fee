"""The relay with real jobs, and a shell script in the monitor's place."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from monitor import relay
from tests.support.daemon import eventually

# Notes its own id and the job's, and leaves once the exit code is there.
MONITOR = """
read -r status; job=${status#*'"pid": '}; echo $$ ${job%%,*} >> monitors
until echo "$status" | grep -q '"code": [-0-9]'; do read -r status || exit; done; : > told
"""
DEAF_MONITOR = MONITOR.replace("until", "exec sleep 600; until")
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture
def start(tmp_path):
    started = []
    # A shell has its background commands ignore SIGINT, and their children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def start(*job, monitor=MONITOR, env=(), **options):
        plan = {"command": job, "folder": str(tmp_path), "monitor": ["sh", "-c", monitor]}
        plan |= {"restart": None, "patience": 30}
        env = {"PATH": os.environ["PATH"], relay.PLAN_VARIABLE: json.dumps(plan), **dict(env)}
        command = [sys.executable, "-I", "-S", relay.__file__]
        options = {"cwd": tmp_path, "start_new_session": True, **PIPES, **options}
        started.append(subprocess.Popen(command, env=env, **options))
        return started[-1]

    yield start
    for process in started:
        with process, contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def python(code):
    return sys.executable, "-c", f"import os, signal, sys, time\n{code}"


def monitors(folder, count):
    path = folder / "monitors"
    eventually(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [tuple(map(int, line.split())) for line in path.read_text().splitlines()]


def test_input_output_and_exit_code_pass_unchanged_and_are_copied(start, tmp_path):
    data = bytes(range(256)) * 2000
    process = start("sh", "-c", "cat; printf 'a\\rb' >&2; exit 3", stdin=subprocess.PIPE)
    assert process.communicate(data) == (data, b"a\rb")
    assert process.returncode == 3
    assert (tmp_path / "output.out").read_bytes() == data
    assert (tmp_path / "output.err").read_bytes() == b"a\rb"
    assert int((tmp_path / relay.EXIT_FILE).read_text()) == 3
    assert (tmp_path / "told").exists()


def test_streams_bound_for_one_place_keep_their_order(start, tmp_path):
    script = "for n in 1 2 3; do echo o$n; echo e$n >&2; done"
    out, _ = start("sh", "-c", script, stderr=subprocess.STDOUT).communicate()
    assert out == (tmp_path / "output.log").read_bytes() == b"o1\ne1\no2\ne2\no3\ne3\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_reaches_the_job_whose_answer_stands(start, number):
    handle = f"signal.signal({number}, lambda n, _: sys.exit(100 + n))"
    process = start(*python(f"{handle}\nprint('ready')\nwhile True: time.sleep(0.1)"))
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(number)
    assert process.wait() == 100 + number


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_the_relay_dies_of_the_jobs_signal_after_the_monitor_is_done(start, tmp_path, number):
    process = start("sleep", "600")
    ((_, job),) = monitors(tmp_path, 1)
    os.kill(job, number)
    assert process.wait() == -number
    assert (tmp_path / "told").exists()


def test_ctrl_c_reaches_the_job_once_and_spares_the_monitor(start, tmp_path):
    keyboard, terminal = pty.openpty()
    # A signal may come between the two writes of an unbuffered `print`.
    job = python(
        "signal.signal(2, lambda *_: os.write(1, b'interrupt\\n'))\n"
        "signal.signal(signal.SIGUSR1, lambda *_: sys.exit())\n"
        "os.write(1, b'ready\\n')\nwhile True: time.sleep(0.1)"
    )
    process = start(*job, preexec_fn=lambda: os.login_tty(terminal), start_new_session=False)
    shown = b""
    for awaited, action in [
        (b"ready", lambda: monitors(tmp_path, 1) and os.write(keyboard, b"\x03")),
        (b"interrupt", lambda: process.send_signal(signal.SIGUSR1)),
    ]:
        while awaited not in shown:
            shown += os.read(keyboard, 100)
        action()
    assert process.wait() == 0
    assert (tmp_path / "output.log").read_text() == "ready\ninterrupt\n"
    assert len(monitors(tmp_path, 1)) == 1
    os.close(keyboard)
    os.close(terminal)


def test_a_dead_monitor_is_started_again_a_few_times_and_the_job_goes_on(start, tmp_path):
    process = start("cat", stdin=subprocess.PIPE)
    for count in range(1, relay.MONITOR_RESTARTS + 2):
        os.kill(monitors(tmp_path, count)[-1][0], signal.SIGKILL)
    lines = [process.stderr.readline() for _ in range(relay.MONITOR_RESTARTS + 1)]
    assert lines[-1] == b"trainmon: the monitor has stopped; the job goes on unwatched\n"
    assert process.communicate(b"still here")[0] == b"still here"
    assert process.returncode == 0


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
def test_a_full_disk_does_not_harm_the_job(start, tmp_path):
    (tmp_path / "output.out").symlink_to("/dev/full")
    with open("/dev/full", "wb") as full:
        process = start(*python("for _ in range(999): print('x' * 999)"), stdout=full)
    assert process.communicate()[1].count(b"No space left on device") == 1
    assert process.returncode == 0


def test_a_hung_disk_does_not_hold_the_job(start, tmp_path):
    os.mkfifo(tmp_path / "output.out")
    process = start("head", "-c", "1000000", "/dev/zero")
    assert len(process.communicate()[0]) == 1_000_000
    assert process.returncode == 0


def test_a_closed_pipe_reaches_the_job_as_it_would(start):
    process = start("yes")
    process.stdout.close()
    assert process.wait() == -signal.SIGPIPE


def test_what_the_job_leaves_running_neither_holds_the_relay_nor_loses_its_output(start):
    process = start("sh", "-c", "exec 3<&0; (read line <&3; echo $line) &", stdin=subprocess.PIPE)
    assert process.wait() == 0
    assert process.communicate(b"late\n")[0] == b"late\n"


def test_another_ctrl_c_ends_the_wait_for_a_stuck_monitor(start, tmp_path):
    process = start("sh", "-c", "exit 4", monitor=DEAF_MONITOR)
    ((pid, job),) = monitors(tmp_path, 1)
    monitor = psutil.Process(pid)
    eventually(lambda: not psutil.pid_exists(job))
    eventually(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
    assert process.returncode == 4
    eventually(lambda: not monitor.is_running() or monitor.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(("given", "seen"), [({}, b"1\n"), ({"PYTHONUNBUFFERED": ""}, b"\n")])
def test_python_is_unbuffered_unless_the_user_says_otherwise(start, given, seen):
    process = start("printenv", "PYTHONUNBUFFERED", env=given)
    assert process.communicate()[0] == seen


@pytest.mark.parametrize(("command", "code"), [("no-such-program", 127), ("/dev/null", 126)])
def test_a_command_that_cannot_start_answers_as_a_shell_would(start, command, code):
    process = start(command)
    assert process.communicate()[1].startswith(f"trainmon: cannot start {command}: ".encode())
    assert process.returncode == code


def test_a_script_with_no_first_line_runs_as_from_a_shell(start, tmp_path):
    (tmp_path / "job.sh").write_text('echo "$1" $PYTHONUNBUFFERED; exit 3\n')
    (tmp_path / "job.sh").chmod(0o755)
    process = start("./job.sh", "a  b")
    assert (process.communicate()[0], process.returncode) == (b"a  b 1\n", 3)


def test_a_monitor_that_dies_now_and_then_is_always_started_again(monkeypatch):
    monkeypatch.setattr(relay, "STEADY_SECONDS", 0)
    monitor = relay.Monitor(["false"], "{}")
    monitor.start()
    for _ in range(2 * relay.MONITOR_RESTARTS):
        os.waitpid(monitor.pid, 0)
        monitor.note_exit(1, job_runs=True)
        assert monitor.pid is not None
    os.waitpid(monitor.pid, 0)
