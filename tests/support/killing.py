"""Kills a real daemon at seeded random moments while its logs grow. The benchmark shares this."""

import random
import time
from itertools import pairwise

from tests.support import logs
from tests.support.daemon import Daemon, eventually, scan
from tests.support.receiver import Receiver

WRITES_BETWEEN_KILLS = 12


def _logs(steps):
    fall = "".join(logs.overflow_line(2**power) for power in range(12, 2, -1))
    half, total = steps // 20 * 10, {"total": steps + 1}
    return {
        "healthy": logs.trainer_log(steps, steps, eval_every=100),
        "nan": logs.trainer_log(steps, steps, every=5, buffer=9, nan_from=half),
        "resumed": logs.trainer_log(half + 7, steps)
        + logs.TRACEBACK
        + logs.trainer_log(steps, steps, first=half - 19),
        "collapse": logs.megatron_log(1, half, **total)
        + fall
        + logs.megatron_log(half + 1, half + 5, **total),
    }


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
    for name, text in _logs(max(600, kills * 30)).items():
        data = text.encode()
        cuts = [0, *sorted(rng.randrange(len(data)) for _ in range(writes - 1)), len(data)]
        pieces[name] = iter([data[start:end] for start, end in pairwise(cuts)])
    config = folder / "trainmon.toml"
    # The writer's pauses, while the daemon restarts, are no fault of the made-up jobs.
    config.write_text("[detectors.crash]\ngrace_seconds = 3600\n")
    with Receiver() as receiver:
        options = ("--webhook", receiver.url, "--config", config)
        with Daemon("watch", jobs, *options, state=folder / "state") as daemon:
            for _ in range(kills):
                fatal = rng.randrange(WRITES_BETWEEN_KILLS)
                for write in range(WRITES_BETWEEN_KILLS):
                    for name, rest in pieces.items():
                        logs.append(jobs / name / "train.log", next(rest))
                    time.sleep(rng.expovariate(50) if write < fatal else rng.uniform(0, 0.004))
                    if write == fatal:
                        daemon.kill()
                daemon.start()
            wanted = {run["name"]: _essence(run) for run in scan(jobs)}
            found = _once_equal(daemon, wanted)
    ids = {}
    for request in receiver.requests:
        news = (request.json["data"]["alert"]["id"], request.json["type"])
        ids.setdefault(news, set()).add(request.headers["webhook-id"])
    wrong = [(name, found.get(name), run) for name, run in wanted.items() if found.get(name) != run]
    return wrong + [news for news, sent_as in ids.items() if len(sent_as) > 1]


def _once_equal(daemon, wanted):
    def found():
        return {run["name"]: _essence(run) for run in daemon.runs()}

    try:
        return eventually(lambda: found() == wanted and wanted)
    except AssertionError:
        return found()
