import subprocess
import sys

import psutil
import pytest

from monitor.sources.jobs.activity import LOOK_SECONDS, DiskActivity
from tests.support.daemon import eventually

READER = "read go; head -c 5000000 /dev/zero >/dev/null; echo done; read stop"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts reads and writes")
def test_a_silent_job_is_busy_while_any_of_its_processes_reads():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(["sh", "-c", f"sh -c '{READER}'; true"], **pipes) as job:
        eventually(psutil.Process(job.pid).children)
        activity, pids = DiskActivity(), {1: job.pid, 2: job.pid}
        activity.moved = {1: 0.0, 2: 1000.0}
        for now in (100, 100 + LOOK_SECONDS):
            activity.look(pids, now)
        assert activity.busy == {}
        job.stdin.write(b"\n")
        job.stdout.readline()
        activity.look(pids, now := 100 + 2 * LOOK_SECONDS)
        assert activity.busy == {1: now}
