"""Made-up Megatron jobs, each with a log in a folder of its own."""

import math
import time
from datetime import timedelta
from pathlib import Path

from benchmarks.speed.bench import BenchError
from tests.support import logs
from tests.support.daemon import Daemon

FIRST_STEPS = 50
PATIENCE_SECONDS = 600


class Job:
    def __init__(self, root: Path, number: int, step_seconds: float) -> None:
        self.name = f"job-{number:04}"
        self.log = root / self.name / "train.log"
        self.failed_at: float | None = None
        """When its first NaN was written, by `time.monotonic()`."""
        self._number, self._step_seconds, self._step = number, step_seconds, 0
        logs.append(self.log, "".join(self._next_line() for _ in range(FIRST_STEPS)))

    def take_step(self, *, fail: bool = False) -> None:
        """Once it has failed, its loss stays NaN."""
        line = self._next_line(is_nan=fail or self.failed_at is not None)
        if fail:
            self.failed_at = time.monotonic()
        with self.log.open("a") as file:
            file.write(line)

    def _next_line(self, *, is_nan: bool = False) -> str:
        self._step += 1
        step, seconds = self._step, self._step_seconds
        loss = math.nan if is_nan else logs.loss_at(step, self._number)
        return (
            f" [{logs.START + timedelta(seconds=step * seconds)}] iteration {step:8}/  100000 |"
            f" consumed samples: {step * 512:12} |"
            f" elapsed time per iteration (ms): {1000 * seconds:.1f} |"
            f" learning rate: {3e-4 * (1 - step / 1e5):.6E} | global batch size:   512 |"
            f" lm loss: {loss:.6E} | loss scale: 1.0 | grad norm: {1 + step % 7 / 100:.3f} |"
            " number of skipped iterations:   0 | number of nan iterations:   0 |\n"
        )


def wait_until_running(daemon: Daemon, count: int) -> None:
    """Asks only after the last run, since asking for all would slow the daemon's start."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not daemon.get("/api/v1/runs", after=count - 1)["runs"] or count_running(daemon) < count:
        if time.monotonic() > deadline:
            raise BenchError(f"only {count_running(daemon)} of {count} jobs were found running")
        time.sleep(0.5)


def count_running(daemon: Daemon) -> int:
    page = daemon.get("/api/v1/runs", state="running", limit=1000)
    count = len(page["runs"])
    while page["next"]:
        page = daemon.get("/api/v1/runs", state="running", limit=1000, after=page["next"])
        count += len(page["runs"])
    return count
