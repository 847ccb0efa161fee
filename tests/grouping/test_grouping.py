"""Which files make one run, and what it is called."""

import pytest

from monitor.settings import Settings
from tests.support import checkpoints, event_files
from tests.support.logs import (
    TRACEBACK,
    loss_at,
    megatron_log,
    trainer_log,
    trainer_state,
    write_tree,
)
from tests.support.scanning import run_of, runs_of, scanned

CONFIG = '{"learning_rate": 3e-05, "save_steps": 50, "fp16": true, "max_steps": 200}'


def log(seed=0):
    return trainer_log(60, 200, seed=seed)


def outputs(folder, seed=0):
    files = checkpoints.trainer_files(50) | {
        "trainer_state.json": trainer_state(50, 200, seed=seed)
    }
    return {f"{folder}/checkpoint-50/{name}": content for name, content in files.items()}


def events(seed=0):
    scalars = (event_files.scalar("loss", loss_at(step, seed), step) for step in range(10, 61, 10))
    return event_files.VERSION + b"".join(scalars)


def files_by_name(runs):
    return {run["name"]: sorted(file.split("/", 1)[1] for file in run["files"]) for run in runs}


def test_all_the_files_of_a_job_are_one_run_named_for_its_folder(tmp_path):
    files = outputs("out") | {
        "train.log": log(),
        "ds_config.json": CONFIG,
        "setup.log": "Successfully installed numpy\n",
        "out/runs/Mar01_10-00-00_n1/events.out.tfevents.1.n1": events(),
        "wandb/run-20260301_100000-abc123/files/output.log": trainer_log(60, 200, only="out"),
    }
    run = run_of(tmp_path / "sft-7b", files)
    assert (run["name"], run["metrics"]["loss"]["count"]) == ("sft-7b", 6)
    assert (run["config"]["precision"], run["last_good_checkpoint"]) == ("fp16", "checkpoint-50")
    assert "sft-7b/train.log" in run["files"]


@pytest.mark.parametrize(
    ("second", "seed", "count"),
    [
        ("run-20260301_100004-rank1", 0, 1),
        ("latest-run", 0, 1),
        ("run-20260301_100500-again", 0, 2),
        ("run-20260301_100004-an-id-of-my-own", 1, 2),
        ("latest-run", 1, 2),
    ],
)
def test_wandb_copies_are_one_run_only_if_they_began_together(tmp_path, second, seed, count):
    files = {"run-20260301_100000-abc": log(), second: log(seed)}
    files = {f"wandb/{folder}/files/output.log": text for folder, text in files.items()}
    assert len(runs_of(tmp_path, files)) == count


def test_a_console_log_takes_only_its_own_wandb_copy(tmp_path):
    copies = {f"wandb/run-2026030{n}_100000-a{n}/files/output.log": log(n) for n in (1, 2, 3)}
    runs = runs_of(tmp_path, {"train.log": log(2)} | copies)
    assert sorted(len(run["files"]) for run in runs) == [1, 1, 2]
    assert all(run["attempt"] == 1 for run in runs)


def test_a_sweep_is_a_run_a_folder(tmp_path):
    files = {"sweep.log": "launching 50 jobs\n", "ds_config.json": CONFIG}
    for job in range(50):
        files |= {f"lr-{job}/train.log": log()} | outputs(f"lr-{job}/out")
    runs = runs_of(tmp_path, files)
    assert sorted(run["name"] for run in runs) == sorted(f"lr-{job}" for job in range(50))
    assert all(len(run["files"]) == 2 and len(run["checkpoints"]) == 1 for run in runs)


def test_slurm_logs_side_by_side_are_a_run_each_even_when_they_agree(tmp_path):
    files = {f"slurm-{7000 + job}.out": log() for job in range(50)}
    files |= {"slurm-7003.err": "a warning\n", "slurm-7050.out": ""}
    found = files_by_name(runs_of(tmp_path, files))
    assert sorted(found) == [f"slurm-{7000 + job}" for job in range(51)]
    assert found["slurm-7003"] == ["slurm-7003.err", "slurm-7003.out"]


@pytest.mark.parametrize(
    "names",
    [
        ("job.out", "job.err"),
        ("train_123456.out", "errors_123456.err"),
        ("job.sh.o4411", "job.sh.e4411"),
        ("stdout.log", "stderr.log"),
        ("log_rank0.txt", "log_rank1.txt"),
        ("TRAIN.LOG", "logs/train_rank1.log"),
        ("nohup.out", "finetune_llama.log"),
        ("logs/x_9/attempt_0/0/stdout.log", "logs/x_9/attempt_0/1/stdout.log"),
    ],
)
def test_two_logs_of_one_job(tmp_path, names):
    run = run_of(tmp_path, dict.fromkeys(names, megatron_log(1, 20)))
    assert (len(run["files"]), run["metrics"]["loss"]["count"], run["attempt"]) == (2, 20, 1)


@pytest.mark.parametrize(
    ("names", "called"),
    [
        (("bert.log", "gpt.log"), ["bert", "gpt"]),
        (("train.log", "finetune.log"), ["finetune", "train"]),
        (("seed1.log", "seed2.log"), ["seed1", "seed2"]),
        (("1.log", "2.log"), ["1", "2"]),
        (("output_1.log", "output_2.log"), ["output_1", "output_2"]),
        (("lora_rank8.log", "lora_rank16.log"), ["lora_rank16", "lora_rank8"]),
        (("bert_20260301.out", "gpt_20260301.out"), ["bert_20260301", "gpt_20260301"]),
        (("slurm-7001_0.out", "slurm-7001_1.out"), ["slurm-7001_0", "slurm-7001_1"]),
        (("a/seed0/train.log", "b/seed0/train.log"), ["a/seed0", "b/seed0"]),
        (("logs/bert.log", "logs/gpt.log"), ["bert", "gpt"]),
    ],
)
def test_two_logs_of_two_jobs(tmp_path, names, called):
    runs = runs_of(tmp_path, {name: log(seed) for seed, name in enumerate(names)})
    assert sorted(run["name"] for run in runs) == called


def test_output_folders_go_to_the_log_with_the_same_losses(tmp_path):
    files = {}
    for seed, job in enumerate(("x", "y", "z")):
        files |= {f"logs/slurm-700{seed}.out": log(seed)} | outputs(f"outputs/{job}", seed)
    runs = runs_of(tmp_path, files)
    assert {run["name"]: run["checkpoints"][0]["path"].split("/")[-2] for run in runs} == {
        "slurm-7000": "x",
        "slurm-7001": "y",
        "slurm-7002": "z",
    }


def test_output_folders_go_to_the_log_that_names_them(tmp_path):
    files = {}
    for job in ("x", "y"):
        saving = f"Saving model checkpoint to outputs/{job}/checkpoint-50\n"
        files |= {f"job_{job}.log": log() + "\n" + saving} | outputs(f"outputs/{job}")
    assert files_by_name(runs_of(tmp_path, files)) == {
        f"job_{job}": [f"job_{job}.log", f"outputs/{job}/checkpoint-50/trainer_state.json"]
        for job in ("x", "y")
    }


def test_event_folders_with_no_console_are_a_run_each(tmp_path):
    files = {f"runs/exp{seed}/events.out.tfevents.1.n1": events(seed) for seed in range(3)}
    assert sorted(run["name"] for run in runs_of(tmp_path, files)) == ["exp0", "exp1", "exp2"]


def test_tables_side_by_side_are_a_run_each(tmp_path):
    def table(seed):
        return "step,loss\n" + "".join(f"{step},{loss_at(step, seed)}\n" for step in range(1, 9))

    runs = runs_of(tmp_path, {"adam.csv": table(0), "sgd.csv": table(1)})
    assert sorted(run["name"] for run in runs) == ["adam", "sgd"]


def test_a_resume_under_a_new_job_id_is_an_attempt_of_the_same_run(tmp_path):
    first = trainer_log(50, 200) + "\nSaving model checkpoint to out/checkpoint-50\n"
    second = "Loading model from out/checkpoint-50.\n  Continuing training from global step 50\n"
    files = {"slurm-7001.out": first, "slurm-7002.out": second + trainer_log(90, 200, first=51)}
    run = run_of(tmp_path, files)
    assert (run["attempt"], list(run["loss"])) == (2, list(range(10, 91, 10)))


def test_a_log_that_comes_later_absorbs_the_run_of_its_outputs(tmp_path):
    folder, database = tmp_path / "job", tmp_path / "runs.db"
    [before] = scanned(write_tree(folder, outputs("out")), database=database)
    [after] = scanned(write_tree(folder, {"train.log": log()}), database=database)
    assert (before["metrics"]["loss"]["count"], after["metrics"]["loss"]["count"]) == (5, 6)
    assert after["last_good_checkpoint"] == "checkpoint-50"


def test_the_settings_can_name_a_run_and_its_files(tmp_path):
    files = {"a.log": megatron_log(1, 10), "b/b.log": megatron_log(11, 20), "c.log": log()}
    named = {"name": "pretrain", "files": [str(tmp_path / "a.log"), str(tmp_path / "b/*.log")]}
    runs = runs_of(tmp_path, files, settings=Settings(run=[named]))
    assert files_by_name(runs) == {"pretrain": ["a.log", "b/b.log"], "c": ["c.log"]}


def test_a_log_with_no_steps_is_a_run_that_says_so(tmp_path):
    run = run_of(tmp_path, {"train.log": "hello\nworld\n"})
    assert (run["step"], [note["code"] for note in run["notes"]]) == (None, ["no_steps"])


def test_a_checkpoint_that_rotation_took_is_deleted_and_one_out_of_reach_is_unseen(tmp_path):
    saves = "".join(f"Saving model checkpoint to out/checkpoint-{step}\n" for step in (25, 50))
    alone = run_of(tmp_path / "alone", {"train.log": f"{log()}\n{saves}"})
    beside = run_of(tmp_path / "beside", {"train.log": f"{log()}\n{saves}"} | outputs("out"))
    assert [checkpoint["status"] for checkpoint in alone["checkpoints"]] == ["unseen", "unseen"]
    assert [checkpoint["status"] for checkpoint in beside["checkpoints"]] == ["deleted", "whole"]


def test_a_failed_chore_beside_a_job_is_no_run(tmp_path):
    run = run_of(tmp_path, {"train.log": log(), "pip.log": TRACEBACK, "eval.log": TRACEBACK})
    assert run["alerts"] == []


def test_branches_from_one_checkpoint_are_jobs_of_their_own(tmp_path):
    resuming = "Loading model from base/checkpoint-50.\n  Continuing training from global step 50\n"
    files = {
        f"slurm-700{seed}.out": resuming
        + trainer_log(100, 200, first=51, seed=seed)
        + f"\nSaving model checkpoint to branch{seed}/checkpoint-100\n"
        for seed in (1, 2)
    }
    assert len(runs_of(tmp_path, files)) == 2


def test_jobs_in_one_folder_give_what_each_gives_alone(tmp_path):
    saving = "\nSaving model checkpoint to outputs/checkpoint-50\n"
    jobs = {
        "names-outputs": {"train.log": log() + saving},
        "another-log": {"train.log": log(1)},
        "same-losses": {"trainer_state.json": trainer_state(60, 200, seed=1)},
        "events": {"events.out.tfevents.1.n1": events(2)},
        "checkpoints": outputs("out", 3),
        "not-started": {"args.json": CONFIG},
    }
    for name, files in jobs.items():
        write_tree(tmp_path / "outputs" / name, files)

    def facts(runs):
        kept = ("name", "step", "loss", "config", "checkpoints")
        return sorted(([run[field] for field in kept] for run in runs), key=lambda run: run[0])

    alone = [run for name in jobs for run in scanned(tmp_path / "outputs" / name)]
    assert facts(scanned(tmp_path / "outputs")) == facts(alone)


def test_the_subfolders_of_one_summary_writer_are_one_run(tmp_path):
    files = {
        f"{folder}/events.out.tfevents.170000000{number}.n1.4242.{number}": events(number)
        for number, folder in enumerate(("exp", "exp/Loss_generator", "exp/Loss_critic"))
    }
    assert [(run["name"], len(run["files"])) for run in runs_of(tmp_path, files)] == [("exp", 3)]
