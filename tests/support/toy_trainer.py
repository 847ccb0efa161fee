"""A job that logs, saves and resumes like a trainer, and goes wrong on request. It costs no CPU."""

import argparse
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

COMMAND = [sys.executable, "-I", "-S", "-u", __file__]


def options():
    parser = argparse.ArgumentParser()
    parser.add_argument("--output_dir", type=Path, default=Path("out"))
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--quick-steps", type=int, default=25, help="later ones take --pause each")
    parser.add_argument("--pause", type=float, default=2)
    parser.add_argument("--save-steps", type=int, default=10)
    parser.add_argument("--resume", help="by default, from the newest checkpoint")
    parser.add_argument("--fault", choices=["nan", "hang", "error", "kill", "torn-save"])
    parser.add_argument("--fault-step", type=int, default=25)
    parser.add_argument("--faults", type=int, default=1, help="in how many launches")
    parser.add_argument("--cue", type=Path, help="the fault waits until this file is there")
    parser.add_argument("--on-signal", choices=["save", "ignore"])
    parser.add_argument("--worker", action="store_true", help="start one that outlives it")
    return parser.parse_args()


def save(folder, step, weights):
    path = folder / f"ckpt_{step:06}.pt"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", weights)
    print(f"Saving checkpoint to {path}")
    return path


def load(path):
    with zipfile.ZipFile(path) as archive:
        weights = archive.read("model/data.pkl").decode()
    print(f"Resuming from checkpoint {path}")
    return int(Path(path).stem.removeprefix("ckpt_")), weights


def note_launch(given):
    """Lists each launch with the processes of earlier ones that are still there."""
    launches = given.output_dir.parent / "launches"
    earlier = [line.split()[0] for line in launches.open()] if launches.exists() else []
    pid = os.getpid()
    if given.worker:
        stubborn = ["env", "-i", "sh", "-c", "trap '' TERM; sleep 600 >/dev/null 2>&1 & echo $!"]
        pid = int(subprocess.check_output(stubborn, start_new_session=True))
    alive = sum(os.path.exists(f"/proc/{each}/cwd") for each in earlier)
    with launches.open("a") as file:
        print(pid, alive, os.environ.get("TRAINMON_CHECKPOINT"), file=file)
    return len(earlier) + 1


def go_wrong(fault, folder, step):
    if fault == "hang":
        time.sleep(600)
    if fault == "error":
        raise IndexError("index out of range in self")
    if fault == "torn-save":
        os.truncate(save(folder, step, "sound"), 40)
    if fault != "nan":
        os.kill(os.getpid(), signal.SIGKILL)


def main(given):
    folder = given.output_dir
    folder.mkdir(exist_ok=True)
    is_doomed = note_launch(given) <= given.faults and given.fault
    checkpoint = given.resume or max(folder.glob("ckpt_*.pt"), default=None)
    first, weights = load(checkpoint) if checkpoint else (0, "sound")
    step = first

    def on_signal(*_):
        if given.on_signal == "save":
            save(folder, step + 2, weights)
            sys.exit(0)

    for number in (signal.SIGTERM, signal.SIGUSR1) if given.on_signal else ():
        signal.signal(number, on_signal)
    for step in range(first + 1, given.steps + 1):
        if is_doomed and step == given.fault_step:
            while given.cue and not given.cue.exists():
                time.sleep(0.2)
            go_wrong(given.fault, folder, step)
            weights = "nan"
        loss = "nan" if weights == "nan" else f"{1 + 50 / (25 + step) + step % 3 / 100:.4f}"
        print(f"step {step}/{given.steps} loss {loss}")
        if step % given.save_steps == 0:
            save(folder, step, weights)
        if step - first >= given.quick_steps or weights == "nan":
            time.sleep(given.pause)


if __name__ == "__main__":
    main(options())
