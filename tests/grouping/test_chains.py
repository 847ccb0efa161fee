"""A job that is resumed in one new log after another is one run, live and at rest."""

import os
import time

import pytest

from monitor.pipeline import backlog
from tests.support import checkpoints
from tests.support.logs import TIME_LIMIT, TRACEBACK, loop_log, loss_at, trainer_log, write_tree
from tests.support.scanning import run_of, runs_of, scanned


@pytest.fixture
def stage(stage):
    return stage.up()


def said(start, seed=0):
    opening = f"Resuming from step {start}\n" if start else ""
    return opening + loop_log(start + 1, start + 55, seed)


def unsaid(start):
    return loop_log(start + 1, start + 55)


def by_epoch(start):
    steps = range(start, start + 55)
    return "".join(
        f"Epoch {s // 10 + 1} batch {s % 10 + 1}/10 loss {loss_at(s + 1):.4f}\n" for s in steps
    )


def chain(name, launch, ending="", *, errors_to=None, launches=8):
    """Each launch takes 55 steps, and the next goes on from the 50th."""
    logs = []
    for number in range(launches):
        stem, last = name.format(number + 7), "" if number == launches - 1 else ending
        if callable(launch):
            streams = {"out": launch(50 * number)}
        else:
            steps = {"last": 50 * number + 55, "total": 1000, "first": 50 * number + 1}
            streams = {stream: trainer_log(only=stream, **steps) for stream in ("err", "out")}
        streams[errors_to or "out"] = streams.get(errors_to or "out", "") + "\n" + last
        logs.append({f"{stem}.{stream}": text for stream, text in streams.items()})
    return logs


CHAINS = {
    "time limits": (chain("slurm-70{:02}", said, TIME_LIMIT), "job"),
    "no last words": (chain("sft-41000{:02}", said), "sft"),
    "short ids": (chain("sft-{}", unsaid, TIME_LIMIT), "sft"),
    "errors apart": (chain("logs/sft_{}", said, TRACEBACK, errors_to="err"), "sft"),
    "the Trainer": (chain("sft-41000{:02}", None, TIME_LIMIT, errors_to="err"), "sft"),
    "epochs": (chain("train_41000{:02}", by_epoch, TIME_LIMIT), "job"),
}


def facts(run):
    alerts = sorted((a["kind"], a["attempt"], a["step"], a["state"]) for a in run["alerts"])
    return run["name"], run["attempt"], run["step"], run["metrics"]["loss"], run["files"], alerts


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_of_eight_is_one_run_live_and_at_rest(stage, name):
    launches, called = CHAINS[name]
    for number, logs in enumerate(launches):
        # Every other log begins with a line or two, and so is a run of its own for a moment.
        for start, end in [(0, None)] if number % 2 else [(0, 60), (60, 400), (400, None)]:
            for path, text in logs.items():
                stage.write(path, text[start:end]).wait(0.5)
        stage.wait(2)
    [live], [at_rest] = stage.runs(), scanned(stage.folder)
    assert (live["name"], live["attempt"], live["step"]) == (called, 8, 405)
    assert facts(at_rest) == facts(live)


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_whose_logs_were_copied_is_one_run(tmp_path, name):
    files = {path: text for logs in CHAINS[name][0] for path, text in logs.items()}
    now = time.time()
    for path in write_tree(tmp_path, files).rglob("*"):
        os.utime(path, (now, now))
    assert [(run["attempt"], run["step"]) for run in scanned(tmp_path)] == [(8, 405)]


@pytest.mark.parametrize(
    ("first", "second", "called"),
    [
        ("sft-4100002.out", "again-4100003.out", "sft"),
        ("sft-8.out", "again-9.out", "sft"),
        ("llama.log", "second_try.log", "llama"),
    ],
)
def test_a_job_may_be_resumed_under_another_name(tmp_path, first, second, called):
    run = run_of(tmp_path, {first: unsaid(0) + TRACEBACK, second: unsaid(50)})
    assert (run["name"], run["attempt"], list(run["loss"])) == (called, 2, list(range(1, 106)))


@pytest.mark.parametrize(
    "files",
    [
        {"bert.log": unsaid(0) + TRACEBACK, "gpt.log": said(50, seed=20)},
        {"bert.log": unsaid(0), "gpt.log": said(50)},
        {"sft-seed-1.out": unsaid(0) + TRACEBACK, "sft-seed-2.out": said(50)},
        {"slurm-7001_0.out": unsaid(0) + TIME_LIMIT, "slurm-7002_1.out": said(50)},
        {"slurm-7002.out": unsaid(0) + TIME_LIMIT, "slurm-7001.out": said(50)},
        {"slurm-7001.out": said(50)[:400], "slurm-7002.out": said(50, seed=1)},
    ],
    ids=["another loss", "not over", "another seed", "another task", "an older job", "branches"],
)
def test_a_log_that_does_not_go_on_from_its_neighbour_is_a_run_of_its_own(tmp_path, files):
    assert len(runs_of(tmp_path, files)) == 2


def test_two_chains_side_by_side_are_told_apart_by_the_steps_that_are_taken_again(tmp_path):
    files = {
        f"slurm-{7000 + 2 * launch + seed}.out": said(50 * launch, seed / 20) + TIME_LIMIT
        for launch in range(3)
        for seed in range(2)
    }
    assert sorted([file[-8:-4] for file in run["files"]] for run in runs_of(tmp_path, files)) == [
        ["7000", "7002", "7004"],
        ["7001", "7003", "7005"],
    ]


def test_a_merge_needs_no_log_file(stage):
    """The second log shows only late, by its first save, that it goes on from the first."""
    saving = "Saving model checkpoint to out/checkpoint-{}\n"
    stage.write("a.log", loop_log(1, 500) + saving.format(500)).wait(1)
    stage.write("b.log", loop_log(51, 60) + loop_log(61, 70, nan_from=65)).wait(1)
    before = {run["name"]: run for run in stage.runs()}
    assert (len(before), stage.sent()) == (2, ["nan"])
    (stage.folder / "a.log").unlink()
    (stage.folder / "b.log").rename(stage.folder / "b.log.1")
    stage.write("b.log", saving.format(70)).wait(1)
    [run] = stage.runs()
    assert (run["attempt"], run["step"], run["metrics"]["loss"]["count"]) == (2, 70, 500)
    assert [(a["id"], a["kind"], a["attempt"], a["step"]) for a in run["alerts"]] == [
        (before["b"]["alerts"][0]["id"], "nan", 2, 65)
    ]
    assert stage.sent() == ["nan"]


def test_a_resume_that_was_read_first_joins_the_big_log_before_it(tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "HEAVY_BYTES", 50_000)
    monkeypatch.setattr("monitor.pipeline.collector.HEAVY_BYTES", 50_000)
    files = {
        "sft-4100002.out": "a warning\n" * 6000 + unsaid(0) + TIME_LIMIT,
        "again-4100003.out": said(50) + TRACEBACK,
    }
    run = run_of(tmp_path, files)
    assert (run["state"], run["cause"], run["attempt"]) == ("failed", "exception", 2)
    assert list(run["loss"]) == list(range(1, 106))
    assert [(a["kind"], a["attempt"]) for a in run["alerts"] if a["state"] == "firing"] == [
        ("crash", 2)
    ]


def save(stage, step):
    for name, content in checkpoints.trainer_files(step).items():
        stage.write(f"out/checkpoint-{step}/{name}", content).wait(0.5)


@pytest.mark.parametrize("log", [said(50), unsaid(0), None], ids=["resumed", "afresh", "unseen"])
def test_a_dead_run_does_not_call_a_later_jobs_save_corrupt(stage, log):
    stage.write("sft-4100002.out", unsaid(0)).wait(1)
    save(stage, 50)
    stage.write("sft-4100002.out", TRACEBACK).wait(400)
    if log:
        stage.write("again-4100003.out", log).wait(1)
    save(stage, 100)
    stage.wait(30)
    assert "checkpoint_corrupt" not in stage.sent()
    newest = max(stage.runs(), key=lambda run: run["id"])
    assert newest["checkpoints"][-1]["name"] == "checkpoint-100"


def test_a_rule_applies_once_a_chain_has_the_name_that_it_is_for(stage):
    stage.configure(rule=[{"name": "high", "metric": "loss", "above": 0, "runs": "sft"}])
    stage.write("sft-4100007.out", said(0) + TIME_LIMIT).wait(60)
    stage.write("sft-4100008.out", said(50)).wait(1)
    stage.write("sft-4100008.out", loop_log(106, 110)).wait(1)
    assert [run["name"] for run in stage.runs()] == ["sft"]
    assert "rule" in stage.sent()


@pytest.mark.parametrize(("start", "runs"), [(120, 1), (0, 2)])
def test_a_resume_is_seen_when_srun_holds_the_bar_back(tmp_path, start, runs):
    def log(first, last):
        steps = range(first + 5, last + 1, 5)
        dicts = (
            f"{{'loss': {loss_at(n) + first / 1e4:.4f}, 'epoch': {n / 64:.3f}}}\n" for n in steps
        )
        bars = (
            f"\r{n // 2:3}%|#| {n}/200 [00:{(n - first) // 5:02}<00:30, 5.00it/s]"
            for n in range(first + 1, last + 1)
        )
        return "\r  0%| | 0/200 [00:00<?, ?it/s]\n" + "".join([*dicts, *bars, "\n"])

    for age, name, text in [
        (600, "sft-41001", log(0, 130)),
        (0, "sft-41002", log(start, start + 40)),
    ]:
        (path := tmp_path / f"{name}.out").write_text(text)
        os.utime(path, (time.time() - age,) * 2)
    assert len(scanned(tmp_path)) == runs


def test_a_merge_keeps_what_only_one_copy_of_the_log_said(stage):
    """The second copy ends with a save on a signal before its losses show that it is a copy."""
    stage.write("slurm-7001.out", loop_log(1, 2)).wait(1)
    stage.write("out/train.log", loop_log(1, 60) + "Caught SIGUSR1, saving and exiting\n").wait(1)
    assert len(stage.runs()) == 2
    [run] = stage.write("slurm-7001.out", loop_log(3, 60) + "Training finished\n").wait(1).runs()
    assert run["state"] != "finished"
