"""Job folders as people lay them out give the same runs at rest and while they are written."""

import json
import os
import random
import time
from itertools import pairwise

import pytest

from monitor.pipeline import backlog
from tests.support import event_files
from tests.support.daemon import trainmon
from tests.support.logs import (
    TIME_LIMIT,
    TRACEBACK,
    loop_log,
    loss_at,
    megatron_log,
    trainer_log,
    trainer_state,
    write_tree,
)
from tests.support.scanning import run_of, runs_of, scanned

CONFIG = json.dumps({"learning_rate": 3e-05, "save_steps": 50, "fp16": True})
NEAR = 0.01
"""Seeds this far apart give losses within a thousandth of each other, as in fine-tuning."""


def log(seed=0):
    return loop_log(1, 60, seed)


def table(seed=0, name="loss", first=1, last=60):
    rows = (f"{step},{loss_at(step, seed)}\n" for step in range(first, last + 1))
    return f"step,{name}\n" + "".join(rows)


def events(seed=0, first=1, last=60):
    steps = range(first, last + 1)
    scalars = (event_files.scalar("train/loss", loss_at(s, seed), s, first + s) for s in steps)
    return event_files.VERSION + b"".join(scalars)


def state(seed=0):
    return trainer_state(60, 1000, seed=seed)


def seeds(**patterns):
    """Three jobs, each with a file for every pattern."""
    contents = {"log": log, "table": table, "events": events, "state": state}
    return [
        {
            pattern.format(seed): contents[sort](seed * NEAR) if sort in contents else CONFIG
            for sort, pattern in patterns.items()
        }
        for seed in range(3)
    ]


def ranks(pattern, numbers):
    return [{pattern.format(rank): log(rank / 8)} for rank in numbers]


def one(jobs):
    return [{name: content for job in jobs for name, content in job.items()}]


TB = "events.out.tfevents.1.n1"
LAYOUTS = {
    "ranks of an adapter": ranks("dora_rank{}.log", (1, 2, 4, 8)),
    "folders by adapter rank": [
        {f"rank{n}/train.log": log(n), f"rank{n}/trainer_state.json": state(n)} for n in (8, 16)
    ],
    "ranks of processes": one(ranks("lora_rank{}.log", range(4))),
    "ranks of a second node": one(ranks("train_rank{}.log", range(8, 12))),
    "both sorts of rank": [one(ranks(f"lora_rank{n}_rank{{}}.log", (0, 1)))[0] for n in (8, 16)],
    "rank 0 with no number": [{"log.txt": log(), "log.txt.rank1": log(0.1)}],
    "submitit's tasks": [
        {f"1234567_{job}_{task}_log.out": log(job) for task in (0, 1)} for job in (0, 1)
    ],
    "a folder a stream": [
        {f"out/job_12345{n}.out": log(n), f"err/job_12345{n}.err": TRACEBACK} for n in (0, 1)
    ],
    "dated event folders": seeds(events=f"runs/Mar01_10-00-0{{}}_n1/{TB}"),
    "one job's dated event folders": [{f"runs/Mar01_10-00-00_n{n}/{TB}": events() for n in (1, 2)}],
    "seeds": seeds(log="train_seed{}.log", table="metrics_seed{}.csv", config="config_seed{}.json"),
    "seeds with no log": seeds(table="run{}_metrics.csv", config="run{}_config.json"),
    "seeds by folder": seeds(log="logs/s{}.log", events=f"runs/s{{}}/{TB}", config="cfg/s{}.json"),
    "seeds beside a plain name": [{"train.log": log()}, {"train_1.log": log(NEAR)}],
    "tables by split": [
        {f"s{n}_train.csv": table(n), f"s{n}_val.csv": table(n, "val_loss")} for n in (0, 1)
    ],
    "a scheduler's log and the job's own": seeds(log="exp/e{}/train.log"),
    "nohup and a dated folder": [{"nohup.out": log(), "outputs/2026-03-01/10-00-00/a.log": log()}],
    "a config that came first": [{"configs/base.json": CONFIG, "train.log": log()}],
}
for number, job in enumerate(LAYOUTS["a scheduler's log and the job's own"]):
    job[f"logs/slurm-700{number}.out"] = log(number * NEAR)

SAVES = "\nSaving model checkpoint to out/checkpoint-50\n"
LOADS = "Loading model from out/checkpoint-50.\n  Continuing training from global step 50\n"
FIRST, SECOND = trainer_log(55, 200), trainer_log(90, 200, first=51)
RESUMES = {
    "sorts first": {"train.log": FIRST + SAVES, "resume.log": LOADS + SECOND},
    "no word of saves": {"train.log": FIRST + TRACEBACK, "train2.log": LOADS + SECOND},
    "no word at all": {"bert.log": loop_log(1, 55), "bert_part2.log": loop_log(51, 90)},
    "next job": {"slurm-7001.out": f"{FIRST}\n{TIME_LIMIT}", "slurm-7002.out": SECOND},
    "two streams": {
        f"{name}.{stream}": trainer_log(last, 200, first=first, only=stream)
        for name, first, last in (("train", 1, 55), ("resume", 51, 90))
        for stream in ("out", "err")
    },
    "dated folders": {
        "outputs/2026-03-01/10-00-00/train.log": loop_log(1, 55),
        "outputs/2026-03-01/12-00-00/train.log": "Resuming from step 50\n" + loop_log(51, 90),
        f"outputs/2026-03-01/12-00-00/{TB}": events(first=51, last=90),
    },
    "event files": {
        f"runs/Mar01_10-00-00_n1/{TB}": events(last=55),
        f"runs/Mar01_11-00-00_n2/{TB}": events(first=51, last=90),
    },
    "versions": {
        "lightning_logs/version_0/metrics.csv": table(last=55),
        "lightning_logs/version_1/metrics.csv": table(first=51, last=90),
    },
    "versions and a log": {
        "lightning_logs/version_0/metrics.csv": table(last=55),
        "train.log": loop_log(1, 55) + "Resuming from step 50\n" + loop_log(51, 90),
        "lightning_logs/version_1/metrics.csv": table(first=51, last=90),
    },
    "two logs a launch": {
        "slurm-7001.out": loop_log(1, 55) + TIME_LIMIT,
        "out/train.log": loop_log(1, 55) + "Resuming from step 50\n" + loop_log(51, 90),
        "slurm-7002.out": "Resuming from step 50\n" + loop_log(51, 90),
    },
}


@pytest.fixture
def stage(stage):
    return stage.up()


def files_of(runs):
    return sorted(sorted(file.split("/", 1)[1] for file in run["files"]) for run in runs)


def pieces(name, content, count=4):
    count = 1 if name.endswith(".json") else count
    cuts = [len(content) * piece // count for piece in range(count + 1)]
    return [(name, content[start:end]) for start, end in pairwise(cuts)]


def assert_one_run_a_job(runs, jobs):
    assert files_of(runs) == sorted(map(sorted, jobs))
    assert {(run["attempt"], run["metrics"]["loss"]["count"]) for run in runs} == {(1, 60)}
    assert len({run["name"] for run in runs}) == len(jobs)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_at_rest_each_job_is_one_run(tmp_path, layout):
    jobs = LAYOUTS[layout]
    assert_one_run_a_job(runs_of(tmp_path, one(jobs)[0]), jobs)


@pytest.mark.parametrize("order", range(2))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_in_any_order_and_across_a_restart_each_job_is_one_run(stage, layout, order):
    files = [pieces(*file) for file in one(LAYOUTS[layout])[0].items()]
    random.Random(order).shuffle(files)
    for turn in range(4):
        for file in files:
            if turn < len(file):
                stage.write(*file[turn]).wait(0.1)
        if turn == order:
            stage.down().up()
    assert_one_run_a_job(stage.runs(), LAYOUTS[layout])


@pytest.mark.parametrize(
    ("layout", "names"),
    [
        ("folders by adapter rank", ["rank16", "rank8"]),
        ("ranks of processes", ["lora"]),
        ("both sorts of rank", ["lora_rank16", "lora_rank8"]),
        ("submitit's tasks", ["1234567_0", "1234567_1"]),
        ("dated event folders", [f"job/Mar01_10-00-0{n}_n1" for n in range(3)]),
        ("a scheduler's log and the job's own", ["exp/e0", "exp/e1", "exp/e2"]),
    ],
)
def test_names_tell_the_jobs_apart(tmp_path, layout, names):
    runs = runs_of(tmp_path / "job", one(LAYOUTS[layout])[0])
    assert sorted(run["name"] for run in runs) == names


@pytest.mark.parametrize("resume", RESUMES)
def test_at_rest_a_resume_in_a_new_file_is_the_next_attempt(tmp_path, resume):
    run = run_of(tmp_path, RESUMES[resume])
    assert (run["attempt"], run["step"], run["metrics"]["loss"]["last_step"]) == (2, 90, 90)
    assert run["metrics"]["loss"]["first_step"] <= 10


@pytest.mark.parametrize("resume", RESUMES)
def test_live_a_resume_in_a_new_file_is_the_next_attempt(stage, resume):
    for file in RESUMES[resume].items():
        for piece in pieces(*file):
            stage.write(*piece).wait(1)
    assert stage.outcome() == ("running", 2, 90)
    assert files_of(stage.runs()) == [sorted(RESUMES[resume])]


def test_resumes_are_taken_in_the_order_of_their_steps(tmp_path):
    files = {
        "train.log": megatron_log(1, 55),
        "resume.log": megatron_log(51, 110),
        "continue.log": megatron_log(101, 150),
    }
    run = run_of(tmp_path / "sft", files)
    assert (run["name"], run["attempt"], list(run["loss"])) == ("sft", 3, list(range(1, 151)))


@pytest.mark.parametrize("big", ["slurm-7001.out", "slurm-7002.out"])
def test_a_resume_is_found_whichever_log_is_too_big_to_read_first(tmp_path, monkeypatch, big):
    monkeypatch.setattr(backlog, "HEAVY_BYTES", 50_000)
    files = {
        "slurm-7001.out": megatron_log(1, 55) + TIME_LIMIT,
        "slurm-7002.out": megatron_log(51, 90),
    }
    files[big] = "a warning\n" * 300 + files[big] + "a warning\n" * 5000
    run = run_of(tmp_path, files)
    assert (run["state"], run["attempt"], run["step"]) == ("unfinished", 2, 90)


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        (("seed1.log", FIRST + TRACEBACK), ("seed2.log", SECOND)),
        (("slurm-1.out", FIRST + TRACEBACK), ("slurm-2.out", trainer_log(90, 900, first=51))),
        (("slurm-1.out", trainer_log(150, 200) + TRACEBACK), ("slurm-2.out", SECOND)),
        (("slurm-1.out", FIRST), ("slurm-2.out", SECOND)),
    ],
    ids=["another name", "another plan", "far past that step", "still running"],
)
def test_another_jobs_resume_is_a_run_of_its_own(tmp_path, earlier, later):
    now = time.time()
    for path in write_tree(tmp_path, dict([earlier, later])).iterdir():
        os.utime(path, (now, now))
    assert len(scanned(tmp_path)) == 2


def test_a_later_launch_in_the_same_log_resumes_no_other_run(stage):
    stage.write("a.log", trainer_log(55, 200, only="out") + SAVES).wait(1)
    stage.write("b.log", trainer_log(80, 200, only="out", seed=1) + TRACEBACK).wait(1)
    assert len(stage.write("b.log", LOADS).wait(1).runs()) == 2


def test_a_config_is_a_run_only_until_a_job_starts_elsewhere(stage):
    assert files_of(stage.write("configs/a.json", CONFIG).wait(1).runs()) == [["configs/a.json"]]
    [run] = stage.write("outputs/b/train.log", log()).wait(1).runs()
    assert (run["name"], run["files"]) == ("b", ["job/outputs/b/train.log"])
    assert run["config"]["save_steps"] is None


@pytest.mark.parametrize("streams", [(None, None), (None, "out"), ("out", None)])
def test_two_copies_of_a_trainers_log_that_are_merged_late_count_each_loss_once(stage, streams):
    """It takes three equal losses to show that they are one job, and both have stored two."""
    logs = dict(zip(("slurm-7001.out", "out/train.log"), streams, strict=True))
    written = dict.fromkeys(logs, 0)
    for last in (20, 30, 90):
        for name, only in logs.items():
            text = trainer_log(last, 200, only=only, nan_from=80)
            stage.write(name, text[written[name] :]).wait(1)
            written[name] = len(text)
        assert len(stage.runs()) == (2 if last == 20 else 1)
    [live], [at_rest] = stage.runs(), scanned(stage.folder)
    assert (live["attempt"], live["step"], live["metrics"]["loss"]["count"]) == (1, 90, 9)
    assert (live["metrics"], stage.sent()) == (at_rest["metrics"], ["nan"])


@pytest.mark.parametrize("hash_seed", "123")
def test_grouping_is_the_same_in_every_process(tmp_path, hash_seed):
    tables = {
        f"{folder}/metrics.csv": "step,loss\n"
        + "".join(f"{step},{loss_at(step, seed)}\n" for step in range(10, 151, 10))
        for seed, folder in enumerate(("out", "out/x", "out/y"), 1)
    }
    write_tree(tmp_path / "project", {"train.log": loop_log(1, 50)} | tables)
    done = trainmon("scan", tmp_path / "project", "--json", env={"PYTHONHASHSEED": hash_seed})
    assert len(json.loads(done.stdout)["runs"]) == 4
