"""What it costs to watch jobs that print nothing, against mtail polling the same files."""

import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import psutil

from benchmarks.speed.bench import Bench, BenchError, say
from benchmarks.speed.jobs import Job, count_running, wait_until_running
from benchmarks.speed.table import Row
from tests.support.daemon import environment
from tests.support.receiver import Receiver

LOGS = 1000
STEP_SECONDS = 900
"""So long that the silence is no stall."""
SETTLING_SECONDS = 20
SECONDS = 60
EACH_SECOND = ("-poll_interval", "1s", "-poll_log_interval", "1s")


def cpu(bench: Bench) -> list[Row]:
    count = bench.scaled(LOGS)
    with bench.folder() as folder, ExitStack() as stack:
        root = folder / "jobs"
        jobs = [Job(root, number, STEP_SECONDS) for number in range(count)]
        # Half run here, where their processes are watched too, and half as if on other hosts.
        for job in jobs[::2]:
            with job.log.open("a") as log:
                stack.enter_context(_process(bench, ["sleep", "3600"], log))
        receiver = stack.enter_context(Receiver())
        watching = bench.daemon("watch", root, "--webhook", receiver.url, folder=folder)
        daemon = stack.enter_context(watching)
        polling = (*EACH_SECOND, "-logs", str(root / "*" / "train.log"))
        mtail = stack.enter_context(_process(bench, [*bench.mtail(), *polling], subprocess.DEVNULL))
        wait_until_running(daemon, count)
        say(f"idling with {count:,} logs")
        time.sleep(SETTLING_SECONDS)
        ours, theirs = _shares_of_a_core([daemon.process.pid, mtail.pid], bench.scaled(SECONDS))
        if count_running(daemon) != count or receiver.requests:
            raise BenchError("trainmon did not leave the quiet jobs as running, with no alert")
        if _logs_open_in(mtail.pid, root) != count:
            raise BenchError("mtail did not follow all the logs")
    measure = f"idle CPU with {LOGS:,} quiet logs, against mtail polling each second"
    detail = f"{ours:.2%} of a core against {theirs:.2%}"
    return [Row(measure, ours / theirs, "×", 0.25, 0.1, detail=detail)]


@contextmanager
def _process(
    bench: Bench, command: list[str], output: IO[str] | int
) -> Iterator[subprocess.Popen[bytes]]:
    variables = environment(**bench.variables)
    with subprocess.Popen(command, stdout=output, stderr=output, env=variables) as process:
        try:
            yield process
        finally:
            process.kill()


def _shares_of_a_core(pids: Sequence[int], seconds: float) -> list[float]:
    before = list(map(cpu_seconds, pids))
    time.sleep(seconds)
    return [(cpu_seconds(pid) - used) / seconds for pid, used in zip(pids, before, strict=True)]


def cpu_seconds(pid: int) -> float:
    """Linux's CPU clock of a process, as `clock_getcpuclockid` names it; /proc rounds to 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)


def _logs_open_in(pid: int, root: Path) -> int:
    return sum(Path(file.path).is_relative_to(root) for file in psutil.Process(pid).open_files())
