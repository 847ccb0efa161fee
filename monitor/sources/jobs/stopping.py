"""Ends every process of a job that `trainmon run` started, so that it can be started again."""

import contextlib
import os
import socket
import time

import psutil

from monitor.sources.jobs import slurm
from monitor.sources.jobs.processes import is_alive

KILL_SECONDS = 120.0
"""A process that outlasts SIGKILL for this long is stuck in a driver or on a mount."""
_GLANCE_SECONDS = 0.1
_STEP_GLANCE_SECONDS = 1.0


def stop_job(relay_pid: int, grace: float, slurm_job: str | None) -> bool:
    """Whether nothing of it is left. The relay adopts orphans, so its descendants are all of it."""
    began, warned = time.monotonic(), set()
    while processes := _processes(relay_pid):
        waited = time.monotonic() - began
        if waited > grace + KILL_SECONDS:
            return False
        for process in processes:
            with contextlib.suppress(psutil.Error):
                if waited >= grace:
                    process.kill()
                elif process not in warned:
                    warned.add(process)
                    process.terminate()
                    if process.status() == psutil.STATUS_STOPPED:
                        process.resume()  # It would not hear the signal otherwise.
        time.sleep(_GLANCE_SECONDS)
    return slurm_job is None or not slurm.is_installed() or _stop_orphaned_steps(slurm_job)


def _processes(relay_pid: int) -> list[psutil.Process]:
    try:
        children = psutil.Process(relay_pid).children()
    except psutil.Error:
        return []
    family = []
    for child in (child for child in children if child.pid != os.getpid()):
        with contextlib.suppress(psutil.Error):
            family += [child, *child.children(recursive=True)]
    return [process for process in family if is_alive(process)]


def _stop_orphaned_steps(job_id: str) -> bool:
    """The tasks of an `srun` are SLURM's children, on any node, and can outlive it."""
    host, deadline = socket.gethostname().partition(".")[0], time.monotonic() + KILL_SECONDS
    while time.monotonic() < deadline:
        steps = slurm.steps_by_srun(job_id)
        if steps is not None:
            orphans = [
                step
                for step, (srun_host, pid) in steps.items()
                if srun_host.partition(".")[0] == host and not psutil.pid_exists(pid)
            ]
            if not orphans:
                return True
            slurm.kill_steps(orphans)
        time.sleep(_STEP_GLANCE_SECONDS)
    return False
