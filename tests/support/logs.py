"""Made-up training logs, written the way that the real programs write them."""

import json
import math
from datetime import datetime, timedelta

START = datetime(2026, 3, 1, 10)
TRACEBACK = (
    "Traceback (most recent call last):\n"
    '  File "train.py", line 9, in <module>\n'
    "    trainer.train()\n"
    "ValueError: bad batch\n"
)
TIME_LIMIT = (
    "slurmstepd: error: *** JOB 7001 ON n1 CANCELLED AT 2026-03-01T10:05:00 DUE TO TIME LIMIT ***\n"
)


def loss_at(step, seed=0):
    return 1 + seed / 7 + 2 / (1 + step / 40) + math.sin(step * 12.9898 + seed) / 200


def loss_dict(step, seed=0, loss=None):
    return {
        "loss": round(loss_at(step, seed), 4) if loss is None else loss,
        "grad_norm": 0.5 + step % 7 / 100 if loss is None else math.nan,
        "learning_rate": 1e-4 / (1 + step / 1000),
        "epoch": round(step / 64, 2),
    }


def eval_dict(step):
    return {"eval_loss": round(loss_at(step), 4), "eval_runtime": 1.5, "epoch": round(step / 64, 2)}


def bar(step, total, elapsed=None):
    minutes, seconds = divmod(step if elapsed is None else elapsed, 60)
    clock = f"{minutes:02}:{seconds:02}<00:10,  1.00s/it" if step else "00:00<?, ?it/s"
    return f"\r{100 * step // total:3}%|{'█' * (10 * step // total):10}| {step}/{total} [{clock}]"


def trainer_writes(last, total, *, first=1, every=10, eval_every=0, nan_from=None, seed=0):
    """(stream, text) for one launch of the Trainer."""
    yield "err", bar(0, total)
    for step in range(first, last + 1):
        drawn = bar(step, total, step - first + 1)
        yield "err", drawn
        dicts = []
        if step % every == 0:
            dicts.append(loss_dict(step, seed, 0.0 if step >= (nan_from or math.inf) else None))
        if eval_every and step % eval_every == 0:
            dicts.append(eval_dict(step))
        if step == total:
            dicts.append({"train_runtime": 9.5, "train_loss": 1.7, "epoch": round(step / 64, 2)})
        for printed in dicts:
            if "eval_loss" in printed:
                yield "err", "\n" + "".join(f"{bar(n, 4)}\x1b[A\n" for n in (0, 2, 4))
            yield "err", f"\r{' ' * 50}\r"
            yield "out", f"{printed}\n"
            yield "err", drawn
    if last == total:
        yield "err", "\n"


def trainer_log(last, total, *, only=None, buffer=0, **options):
    """One stream, or both; `buffer` dicts are held back at a time, and lost if the job is cut."""
    text, held = [], []
    for stream, written in trainer_writes(last, total, **options):
        if only not in (None, stream):
            continue
        (held if buffer and stream == "out" else text).append(written)
        if len(held) >= buffer > 0:
            text, held = [*text, *held], []
    return "".join([*text, *(held if last == total else [])])


def trainer_state(last, total, every=10, seed=0):
    history = [
        loss_dict(step, seed) | {"loss": loss_at(step, seed), "step": step}
        for step in range(every, last + 1, every)
    ]
    state = {"global_step": last, "max_steps": total, "logging_steps": every}
    return json.dumps(state | {"log_history": history}, indent=2)


def megatron_line(step, total=1000, loss=None, seed=0, at=None):
    when = START + timedelta(seconds=step if at is None else at)
    return (
        f" [{when}] iteration {step:8}/{total:8} | consumed samples: {step * 8:12} |"
        f" elapsed time per iteration (ms): 1000.0 | learning rate: {1e-4 / (1 + step / 1e3):.6E} |"
        f" lm loss: {loss_at(step, seed) if loss is None else loss:.6E} | loss scale: 1.0 |"
        " grad norm: 0.512 | number of skipped iterations:   0 | number of nan iterations:   0 |\n"
    )


def megatron_log(first, last, **options):
    return "".join(megatron_line(step, **options) for step in range(first, last + 1))


def overflow_line(scale):
    return (
        "[2026-03-01 10:00:00,123] [INFO] [loss_scaler.py:277:update_scale] [deepspeed] OVERFLOW! "
        f"Rank 0 Skipping step. Attempted loss scale: {scale}, reducing to {scale // 2}\n"
    )


def append(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(content if isinstance(content, bytes) else content.encode())


def write_tree(folder, files):
    for name, content in files.items():
        append(folder / name, content)
    return folder


def loop_log(first, last, seed=0, nan_from=math.inf):
    """A hand-written loop, with no clock."""
    losses = ((s, math.nan if s >= nan_from else loss_at(s, seed)) for s in range(first, last + 1))
    return "".join(f"step {step}/1000 | loss {loss:.4f} | lr 1e-4\n" for step, loss in losses)


def saving_to(folder):
    return f"Namespace(lr=0.1, output_dir='{folder}')\n"
