"""Kills a real daemon at seeded random moments while its logs grow. The benchmark shares this."""

import json
import random
import sqlite3
import time
from contextlib import closing
from itertools import pairwise

from tests.support import event_files, logs
from tests.support.daemon import Daemon, eventually, scan
from tests.support.receiver import Receiver

WRITES_BETWEEN_KILLS = 12
LONG_LIVES = 0.25
"""This share of the daemons first catch up, so that they die while following live lines."""
RANKS = 18
LIGHTNING_END = "\n`Trainer.fit` stopped: `max_epochs=3` reached.\n"
KINDS = {"nan", "loss_scale_collapse", "rule"}
# The writer's pauses, while the daemon restarts, are no fault of the made-up jobs.
SETTINGS = """
[detectors.crash]
grace_seconds = 3600

[[rule]]
name = "too hot"
metric = "heat"
above = 90
readings = 3

[[pattern]]
regex = 'T(?P<step>[0-9]+) J=(?P<loss>[0-9.]+);'
"""
_STORED_TWICE = """
    SELECT source_id, log_offset FROM records WHERE log_offset IS NOT NULL AND loss IS NOT NULL
    GROUP BY source_id, log_offset, step HAVING count(*) > 1
"""


def _lightning_bar(step):
    epoch, done = divmod(step - 1, 250)
    times = f"{done // 60:02}:{done % 60:02}<01:00,  1.00it/s"
    bar = f"Epoch {epoch}: {(done + 1) / 250:4.0%}|     | {done + 1}/250"
    return f"\r{bar} [{times}, v_num=0, train_loss={logs.loss_at(step)}]"


def _logs(steps):
    fall = "".join(logs.overflow_line(2**power) for power in range(12, 2, -1))
    half, total = steps // 20 * 10, {"total": steps + 1}
    resumed = logs.trainer_log(steps, steps, first=half - 19)
    collapsed = logs.megatron_log(half + 1, half + 5, **total)
    texts = {
        "healthy/train.log": logs.trainer_log(steps, steps, eval_every=100),
        "nan/train.log": logs.trainer_log(steps, steps, every=5, buffer=9, nan_from=half),
        "resumed/train.log": logs.trainer_log(half + 7, steps) + logs.TRACEBACK + resumed,
        "collapse/train.log": logs.megatron_log(1, half, **total) + fall + collapsed,
        "loop/train.log": logs.loop_log(1, steps, nan_from=half),
        **{f"ranks/rank{rank}.log": logs.loop_log(1, steps // 10) for rank in range(RANKS)},
    }
    every = range(1, steps + 1)
    texts["pattern/train.log"] = "".join(f"T{n} J={logs.loss_at(n)};\n" for n in every)
    texts["lightning/train.log"] = "".join(map(_lightning_bar, every)) + LIGHTNING_END
    # Files with a log's very losses are rightly taken for that job's, so these have their own.
    rows = [
        {"step": step, "loss": logs.loss_at(step, seed=5), "heat": 95.5 if step > half else 60.5}
        | {f"reward_{name}": step % 7 / 8 for name in "abcdefghij"}
        for step in every
    ]
    texts["jsonl/metrics.jsonl"] = "".join(json.dumps(row) + "\n" for row in rows)
    table = [rows[0], *(row.values() for row in rows)]
    texts["csv/metrics.csv"] = "".join(",".join(map(str, row)) + "\n" for row in table)
    scalars = (event_files.scalar("loss", row["loss"], row["step"], row["step"]) for row in rows)
    events = {"events/tensorboard/events.out.tfevents.1.node": b"".join(scalars)}
    return {name: text.encode() for name, text in texts.items()} | events


def _essence(run):
    alerts = [(alert["kind"], alert["step"], alert["state"]) for alert in run["alerts"]]
    return {key: run[key] for key in ("step", "attempt", "overflows", "metrics")} | {
        "alerts": alerts
    }


def differences_after_kills(folder, kills, seed):
    """What differs from one scan of the same logs, and any alert that was sent under two ids."""
    rng, jobs = random.Random(seed), folder / "jobs"
    writes = kills * WRITES_BETWEEN_KILLS
    pieces = {}
    for name, data in _logs(max(600, kills * 30)).items():
        cuts = [0, *sorted(rng.randrange(len(data)) for _ in range(writes - 1)), len(data)]
        pieces[name] = iter([data[start:end] for start, end in pairwise(cuts)])
    config = folder / "trainmon.toml"
    config.write_text(SETTINGS)
    with Receiver() as receiver:
        options = ("--webhook", receiver.url, "--config", config, "--db", folder / "runs.db")
        with Daemon("watch", jobs, *options, state=folder / "state") as daemon:
            for _ in range(kills):
                time.sleep(rng.uniform(0.3, 1.5) * (rng.random() < LONG_LIVES))
                fatal = rng.randrange(WRITES_BETWEEN_KILLS)
                for write in range(WRITES_BETWEEN_KILLS):
                    for name, rest in pieces.items():
                        logs.append(jobs / name, next(rest))
                    time.sleep(rng.expovariate(50) if write < fatal else rng.uniform(0, 0.004))
                    if write == fatal:
                        daemon.kill()
                daemon.start()
            wanted = {run["name"]: _essence(run) for run in scan(jobs, "--config", config)}
            found = _once_equal(daemon, wanted)
            for kind in KINDS:
                receiver.wait_for(where=lambda r, k=kind: r.json["data"]["alert"]["kind"] == k)
    ids = {}
    for request in receiver.requests:
        news = (request.json["data"]["alert"]["id"], request.json["type"])
        ids.setdefault(news, set()).add(request.headers["webhook-id"])
    wrong = [(name, found.get(name), run) for name, run in wanted.items() if found.get(name) != run]
    with closing(sqlite3.connect(folder / "runs.db")) as database:
        wrong += database.execute(_STORED_TWICE).fetchall()
    return wrong + [news for news, sent_as in ids.items() if len(sent_as) > 1]


def _once_equal(daemon, wanted):
    def found():
        return {run["name"]: _essence(run) for run in daemon.runs()}

    try:
        return eventually(lambda: found() == wanted and wanted)
    except AssertionError:
        return found()
