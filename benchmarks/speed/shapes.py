"""Large, healthy files in the formats that `make_log.py` does not write."""

import struct
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from random import Random

from monitor.formats.tensorboard.framing import checksum
from tests.support.event_files import bytes_field, number_field

START = datetime(2026, 1, 5, 8)
EPOCH_STEPS = 5000
RANKS = 64
RL_METRICS = 80

Step = Callable[[int, float, Random], bytes]
"""What is written for a step with this loss."""


def _lightning(step: int, loss: float, random: Random) -> bytes:
    epoch, done = divmod(step - 1, EPOCH_STEPS)
    done += 1
    spent, left = (f"{n // 60:02}:{n % 60:02}" for n in (done // 2, (EPOCH_STEPS - done) // 2))
    return (
        f"\rEpoch {epoch}: {done / EPOCH_STEPS:4.0%}|{'█' * (10 * done // EPOCH_STEPS):10}| "
        f"{done}/{EPOCH_STEPS} [{spent}<{left}, {random.gauss(2, 0.02):5.2f}it/s, v_num=0, "
        f"train_loss={loss:.4f}]"
    ).encode()


def _csv(step: int, loss: float, random: Random) -> bytes:
    header = "step,epoch,loss,grad_norm,lr,tokens_per_second\n" * (step == 1)
    others = f"{random.lognormvariate(0, 0.1):.4f},{3e-4 / (1 + step / 1e6):.6e}"
    speed = random.gauss(5000, 40)
    return f"{header}{step},{step // EPOCH_STEPS},{loss},{others},{speed:.1f}\n".encode()


def _tensorboard(step: int, loss: float, random: Random) -> bytes:
    scalars = {
        "train/loss": loss,
        "train/grad_norm": random.lognormvariate(0, 0.1),
        "train/lr": 3e-4 / (1 + step / 1e6),
        "train/tokens_per_second": random.gauss(5000, 40),
    }
    opening = b"\x09" + struct.pack("<d", 1.77e9 + 2 * step) + number_field(2, step)
    records = []
    for tag, value in scalars.items():
        scalar = bytes_field(1, tag.encode()) + b"\x15" + struct.pack("<f", value)
        event = opening + bytes_field(5, bytes_field(1, scalar))
        for part in (struct.pack("<Q", len(event)), event):
            records.append(part + struct.pack("<I", checksum(part)))
    return b"".join(records)


def _rl(step: int, loss: float, random: Random) -> bytes:
    others = "".join(
        f" - {('actor', 'critic', 'perf', 'timing_s')[n % 4]}/{'abcdefghij'[n % 10]}"
        f"_{'klmnopqr'[n // 10]}_mean:{random.gauss(n, 0.1):.3f}"
        for n in range(RL_METRICS - 2)
    )
    reward = f"critic/rewards/mean:{1 - loss / 10:.3f}"
    return (
        f"(TaskRunner pid=4821) step:{step} - actor/loss:{loss:.4f} - {reward}{others}\n".encode()
    )


def _ranks(step: int, loss: float, random: Random) -> bytes:
    """Each rank prints the reduced loss, in whatever order they come to it."""
    return "".join(
        f"[rank{rank}]: step {step} | loss {loss:.4f} | lr {3e-4 / (1 + step / 1e6):.3e} "
        f"| {random.gauss(5000, 40):.1f} tok/s\n"
        for rank in random.sample(range(RANKS), RANKS)
    ).encode()


def _three_lines(step: int, loss: float, random: Random) -> bytes:
    """A loop that prints its loss, then a timer that says nothing, and then its gradient norm."""
    prefix = f"{START + timedelta(seconds=2 * step)},{random.randrange(1000):03} INFO"
    return (
        f"{prefix} step {step} loss {loss:.4f} acc {1 - loss / 10:.3f}\n"
        f"{prefix} data time {random.random():.3f}s, step time {random.gauss(2, 0.02):.3f}s\n"
        f"{prefix} grad_norm={random.lognormvariate(0, 0.1):.3g} lr={3e-4 / (1 + step / 1e6):g}\n"
    ).encode()


def _keras(step: int, loss: float, random: Random) -> bytes:
    epoch, done = divmod(step - 1, EPOCH_STEPS)
    heading = f"\nEpoch {epoch + 1}/9000\n" * (done == 0)
    drawn = f"{'=' * (30 * done // EPOCH_STEPS) + '>':.<30}"
    return (
        f"{heading}\r{done + 1:4}/{EPOCH_STEPS} [{drawn}] - ETA: {(EPOCH_STEPS - done) // 100}s"
        f" - loss: {loss:.4f} - accuracy: {random.gauss(0.8, 0.01):.4f}"
    ).encode()


SHAPES: dict[str, tuple[Step, str]] = {
    "lightning": (_lightning, "log"),
    "csv": (_csv, "csv"),
    "tensorboard": (_tensorboard, "tfevents"),
    "rl": (_rl, "log"),
    "ranks": (_ranks, "log"),
    "three-lines": (_three_lines, "log"),
    "keras": (_keras, "log"),
}
"""Each with the ending of its file's name."""


def write(shape: str, megabytes: float, path: Path) -> dict[str, float]:
    """Returns the right answers, as `make_log.py` prints them."""
    random, step, loss = Random(0), 0, 0.0
    with path.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            step += 1
            # A bar that shows the same loss twice could be a mere redraw, so the last digit turns.
            trend = 1.5 + 8 / (1 + step / 500) ** 0.5
            loss = round(round(random.gauss(trend, 0.02), 3) + step % 10 / 1e4, 4)
            file.write(SHAPES[shape][0](step, loss, random))
    return {"last_step": step, "loss_points": step, "last_loss": loss}
