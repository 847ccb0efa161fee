"""Has a release read the first part of some logs, and keeps the logs and its databases.

    python -m tests.upgrade.freeze tests/upgrade/release_0001.tar.xz COMMAND...

COMMAND starts that release's `trainmon`. Run this once for each released format. If a test of an
archive fails later, mend the migration and never the archive.
"""

import json
import math
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support import event_files, logs, text_logs
from tests.support.daemon import Daemon, eventually
from tests.support.receiver import Receiver

CUTS = (35, 62, 97)
"""How many percent of each log the release reads."""
FOLDER = "/WATCHED"
"""This stands for the watched folder in the dumps."""


def loss(step, nan_from=math.inf):
    return math.nan if step >= nan_from else logs.loss_at(step)


def epochs(line, count=6, size=50, heading=lambda epoch: ""):
    return "".join(
        heading(epoch) + "".join(line(epoch, n, epoch * size + n) for n in range(1, size + 1))
        for epoch in range(count)
    )


def lightning_bar(epoch, batch, step):
    postfix = f"v_num=0, train_loss={loss(step, 240):.3f}"
    return text_logs.bar(batch, 50, f"Epoch {epoch}", postfix)


def keras_bar(_, batch, step):
    line = f"\r{batch}/50 [{'=' * 30}] - ETA: 1s - loss: {loss(step):.4f} - accuracy: 0.5100"
    return line + "\n" * (batch == 50)


def loop_by_epoch(epoch, batch, step):
    line = f"Epoch [{epoch + 1}/6], Step [{batch}/50], Loss: {loss(step, 270):.4f}\n"
    return line * (batch % 5 == 0)


def made_up_runs():
    collapse = "".join(logs.overflow_line(2**power) for power in range(12, 2, -1))
    steps = range(1, 241)
    rows = ({"step": step, "loss": loss(step, 200), "lr": 1e-4} for step in steps)
    scalars = (event_files.scalar("train/loss", loss(s, 200), s, 1.7e9 + s) for s in steps)
    return {
        "trainer/train.log": logs.trainer_log(200, 200, eval_every=50),
        "trainer-nan/train.log": logs.trainer_log(200, 200, eval_every=50, nan_from=100),
        "buffered/train.log": logs.trainer_log(200, 200, every=5, buffer=12, nan_from=150),
        "no-bar/train.log": logs.trainer_log(200, 200, only="out", nan_from=130),
        "resumed/train.log": logs.trainer_log(87, 150)
        + logs.TRACEBACK
        + logs.trainer_log(150, 150, first=51),
        "two-streams/job.out": logs.trainer_log(200, 200, only="out", seed=1),
        "two-streams/job.err": logs.trainer_log(200, 200, only="err", seed=1),
        "collapse/train.log": logs.megatron_log(1, 250)
        + collapse
        + logs.megatron_log(251, 270, loss=math.nan)
        + logs.TRACEBACK,
        "slow-collapse/train.log": logs.megatron_log(1, 20, seed=2)
        + "".join(
            logs.overflow_line(2 ** (36 - step)) + logs.megatron_line(step, seed=2)
            for step in range(21, 35)
        ),
        "time-limit/train.log": logs.megatron_log(1, 100, seed=3)
        + logs.TIME_LIMIT
        + logs.megatron_log(91, 200, seed=3),
        "cut-traceback/train.log": logs.loop_log(1, 60, seed=4) + logs.TRACEBACK,
        "loop/train.log": logs.loop_log(1, 300, nan_from=150),
        "utf-16/train.log": logs.loop_log(1, 200, seed=5, nan_from=170).encode("utf-16"),
        "loop-by-epoch/train.log": epochs(loop_by_epoch),
        "no-steps/train.log": "".join(f"loss: {loss(step, 200):.4f}\n" for step in steps),
        "nanogpt/train.log": "".join(
            f"step {step}: train loss {loss(step):.4f}, val loss {loss(step) + 0.1:.4f}\n"
            * (step % 50 == 0)
            + f"iter {step}: loss {loss(step):.4f}, time 250.00ms, mfu 31.50%\n"
            for step in range(240)
        ),
        "lightning/train.log": epochs(
            lightning_bar, heading=lambda epoch: text_logs.bar(0, 50, f"Epoch {epoch}")
        ),
        "keras/train.log": epochs(keras_bar, heading=lambda epoch: f"Epoch {epoch + 1}/6\n"),
        "json-lines/metrics.jsonl": "".join(json.dumps(row) + "\n" for row in rows),
        "by-table/metrics.csv": "step,loss\n" + "".join(f"{s},{loss(s, 200)}\n" for s in steps),
        "by-events/events.out.tfevents.1.node1": event_files.VERSION + b"".join(scalars),
    }


def read_in_part(command, whole, percent, scratch):
    """The database, as SQL, of a daemon that was stopped after reading that much."""
    folder, database = scratch / f"watched-{percent}", scratch / f"{percent}.db"
    size = 0
    for path in filter(Path.is_file, whole.rglob("*")):
        content = path.read_bytes()
        logs.append(folder / path.relative_to(whole), content[: len(content) * percent // 100])
        size += len(content) * percent // 100

    def is_done():
        with closing(sqlite3.connect(database)) as connection:
            [(read,)] = connection.execute(
                "SELECT sum(json_extract(cursor, '$.offset')) FROM sources"
            )
            [(untold,)] = connection.execute(
                "SELECT count(*) FROM alerts WHERE state = 'firing' AND id NOT IN "
                "(SELECT alert_id FROM deliveries WHERE state = 'delivered')"
            )
        return read == size and not untold

    with Receiver() as receiver:
        options = ("--db", database, "--webhook", receiver.url)
        named = {"TRAINMON_HOST_NAME": "node1"}
        with Daemon("watch", folder, *options, state=scratch, env=named, command=command) as daemon:
            eventually(is_done, lambda: daemon.stderr, timeout=300)
            daemon.stop()
    with closing(sqlite3.connect(database)) as connection:
        return "\n".join(connection.iterdump()).replace(str(folder), FOLDER)


def anonymous(member):
    member.uname = member.gname = ""
    return member


def main(archive, *command):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        whole = logs.write_tree(scratch / "frozen" / "logs", made_up_runs())
        for percent in CUTS:
            dump = read_in_part(command, whole, percent, scratch)
            whole.with_name(f"{percent}.sql").write_text(dump)
        with tarfile.open(archive, "w:xz") as packed:
            packed.add(whole.parent, ".", filter=anonymous)


if __name__ == "__main__":
    main(*sys.argv[1:])
