import subprocess
import sys
import time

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
        activity.sample_in(1, 0)
        activity.sample_in(2, 3600)
        start = time.monotonic() + LOOK_SECONDS
        for now in (start, start + LOOK_SECONDS + 1):
            activity.look(pids, now)
        assert activity.age(1) is None
        job.stdin.write(b"\n")
        job.stdout.readline()
        activity.look(pids, start + 2 * (LOOK_SECONDS + 1))
        assert (activity.age(1) is None, activity.age(2) is None) == (False, True)
