"""Files that share a scheduler's id, and jobs that follow one another in one output folder."""

import time

import pytest

from tests.support import event_files
from tests.support.logs import TIME_LIMIT, TRACEBACK, loop_log, loss_at, saving_to, trainer_log

A, B = 4812101, 4812188
OOM = TRACEBACK.replace("ValueError: bad batch", "torch.OutOfMemoryError: CUDA out of memory.")
DEAD = ("failed", "out_of_memory", 250)


def at_rest(stage, *launches):
    """The files of each launch were written 20 minutes after those of the one before."""
    for number, files in enumerate(launches):
        for name, content in files.items():
            stage.write(name, content, age=30000 - 1200 * number)
    return stage.up().wait(60)


def outcomes(stage):
    return sorted(((run["state"], run["cause"], run["step"]) for run in stage.runs()), key=str)


def scalars(steps, seed):
    logged = (event_files.scalar("train/loss", loss_at(n, seed), n, time.time()) for n in steps)
    return b"".join(logged)


def rows(steps, seed):
    return "".join(f"{step},{loss_at(step, seed)}\n" for step in steps)


@pytest.mark.parametrize(
    ("out", "err"),
    [
        (f"logs/sft_{A}.log", f"logs/sft_{A}.err"),
        (f"myoutput_{A}.out", f"myerrors_{A}.err"),
        (f"logs/out/{A}.log", f"logs/err/{A}.log"),
        (f"{A}.pbs01.OU", f"{A}.pbs01.ER"),
        (f"train_{A}.log", f"slurm-{A}.out"),
        ("sft_4812_3.log", "sft_4812_3.err"),
        (f"train.o{A}.3", f"train.e{A}.3"),
        (f"sweep/.submitit/{A}_0/{A}_0_0_log.out", f"sweep/.submitit/{A}_0/{A}_0_0_log.err"),
        (f"train-{A}-gpu01.out", f"train-{A}-gpu02.out"),
    ],
)
def test_two_logs_with_one_id_are_one_run(stage, out, err):
    assert outcomes(at_rest(stage, {out: loop_log(1, 250), err: OOM})) == [DEAD]


@pytest.mark.parametrize(
    "names",
    [
        ("bert_20260301.log", "train_20260301.log"),
        ("bert_20260301_101500.log", "train_20260301_101500.log"),
        (f"bert_{A}.log", f"gpt_{A}.log"),
        ("train_16384.out", "train_16384_aug.out"),
        ("train_50000.log", "train_50000_aug.log"),
        ("gpt_250301.out", "250301_bert.out"),
        (f"slurm-{A}-1.out", f"slurm-{A}-2.out"),
        (f"sweep-{A}-gpu0.out", f"sweep-{A}-gpu1.out"),
    ],
)
def test_a_date_is_no_id_and_one_job_may_run_several_trainings(stage, names):
    files = {name: loop_log(1, 50, seed) for seed, name in enumerate(names)}
    assert len(at_rest(stage, files).runs()) == 2


@pytest.mark.parametrize(
    "capture", [f"logs/train_{A}.log", f"logs/{A}_train.out", "logs/bert-41.out", "scripts/go.out"]
)
def test_a_capture_by_any_name_joins_the_log_in_the_folder_that_it_names(stage, capture):
    log = saving_to("exp/a") + loop_log(1, 250)
    assert outcomes(at_rest(stage, {capture: log + OOM, "exp/a/train.log": log})) == [DEAD]


def trainer_job(name, first, last, seed=0):
    streams = {
        stream: trainer_log(last, 600, first=first, only=stream, seed=seed)
        for stream in ("out", "err")
    }
    streams["err"] += TIME_LIMIT * (last < 600)
    return {f"{name}.{stream}": text for stream, text in streams.items()}


@pytest.mark.parametrize(
    ("one", "two"),
    [
        (f"{A}-sft", f"{B}-sft"),
        (f"slurm.gpu07.{A}", f"slurm.gpu02.{B}"),
        (f"logs/{A}/sft", f"logs/{B}/sft"),
    ],
)
def test_a_chain_joins_wherever_its_names_have_the_id(stage, one, two):
    at_rest(stage, trainer_job(one, 1, 250), trainer_job(two, 201, 600))
    assert outcomes(stage) == [("finished", None, 600)]


def test_an_array_that_is_submitted_again_resumes_task_by_task(stage):
    first, second = {}, {}
    for task in range(3):
        first |= trainer_job(f"a_5100_{task}", 1, 250, task)
        second |= trainer_job(f"a_5200_{task}", 201, 600, task)
    assert outcomes(at_rest(stage, first, second)) == [("finished", None, 600)] * 3


def test_a_log_that_each_launch_of_a_chain_appends_to_is_the_chains(stage):
    first = saving_to("exp") + loop_log(1, 250)
    second = saving_to("exp") + "Resuming from step 200\n" + loop_log(201, 1000)
    at_rest(
        stage,
        {f"train-{A}.out": first + TIME_LIMIT, "exp/train.log": first},
        {f"train-{B}.out": second, "exp/train.log": second},
    )
    assert outcomes(stage) == [("finished", None, 1000)]


def test_a_table_of_epochs_that_a_chain_appends_to_counts_each_once(stage):
    def launch(job, epochs, opening, ending):
        losses = {epoch: round(loss_at(20 * epoch), 4) for epoch in epochs}
        lines = "".join(f"Epoch {epoch}/30 train_loss: {loss}\n" for epoch, loss in losses.items())
        table = "".join(f"{epoch},{loss}\n" for epoch, loss in losses.items())
        header = "" if opening else "epoch,train_loss\n"
        return {f"train-{job}.out": opening + lines + ending, "log.csv": header + table}

    resumed = launch(B, range(13, 31), "Resuming from epoch 13\n", "")
    [run] = at_rest(stage, launch(A, range(1, 13), "", TIME_LIMIT), resumed).runs()
    assert run["metrics"]["loss"]["count"] == 30


@pytest.mark.parametrize("series", ["events", "table"])
@pytest.mark.parametrize(
    ("last", "ending", "outcome"), [(250, OOM, DEAD), (1000, "", ("finished", None, 1000))]
)
def test_the_next_job_in_an_output_folder_has_its_own_series(stage, series, last, ending, outcome):
    stage.up()
    for seed, (job, steps) in enumerate(((A, last), (B, 100))):
        log, events = f"logs/train-{job}.out", f"runs/exp/events.out.tfevents.{job}.n1.{job}.0"
        stage.write(log, "").wait(20)
        if series == "table":
            stage.write("out/metrics.csv", "step,loss\n", mode="wb")
        for first in range(1, steps, 50):
            some = range(first, first + 50)
            stage.write(log, loop_log(first, some[-1], seed))
            if series == "table":
                stage.write("out/metrics.csv", rows(some, seed)).wait(20)
            else:
                stage.write(events, event_files.VERSION * (first == 1) + scalars(some, seed)).wait(
                    20
                )
        if job == A:
            stage.write(log, ending).wait(30).wait(600)
    assert outcomes(stage.save()) == [outcome, ("running", None, 100)]
    assert [len(run["files"]) for run in stage.runs() if run["state"] == "running"] == [2]


def test_a_scan_keeps_the_crash_of_a_job_whose_folder_was_used_again(stage):
    def launch(job, last, seed, ending):
        events = event_files.VERSION + scalars(range(1, last + 1), seed)
        return {
            f"logs/train-{job}.out": saving_to("ck") + loop_log(1, last, seed) + ending,
            f"ck/tb/events.out.tfevents.{job}.n1.{job}.0": events,
        }

    at_rest(stage, launch(A, 250, 0, OOM), launch(B, 1000, 1, ""))
    assert outcomes(stage) == [DEAD, ("finished", None, 1000)]


def test_a_folder_named_for_a_jobs_id_is_that_jobs(stage):
    for job in (A, B):
        stage.write(f"slurm-{job}.out", "step 1 loss 9.5\n")
        stage.write(f"lightning_logs/version_{job}/metrics.csv", "step,loss\n" + rows([5], job % 9))
    folders = [sorted(name[-11:] for name in run["files"]) for run in stage.up().runs()]
    assert sorted(folders) == [[f"{A}.out", "metrics.csv"], [f"{B}.out", "metrics.csv"]]


def test_tables_side_by_side_join_the_jobs_with_their_losses(stage):
    models = list(enumerate(("resnet", "vit", "mlp")))
    for seed, model in models:
        stage.write(f"logs/train-{A + seed}.out", saving_to(f"ck{seed}"))
        stage.write(f"results/{model}.csv", "step,loss\n")
    stage.up()
    for step in range(1, 9):
        for seed, model in models:
            stage.write(f"logs/train-{A + seed}.out", loop_log(step, step, seed))
            stage.write(f"results/{model}.csv", rows([step], seed)).wait(3)
    assert [len(run["files"]) for run in stage.save().runs()] == [2, 2, 2]


def test_the_event_files_of_one_process_are_one_jobs(stage):
    stage.up()
    for fold in range(3):
        events = f"runs/fold{fold}/events.out.tfevents.{fold}.n1.4000.{fold}"
        stage.write(f"slurm-{A}.out", loop_log(1, 50, fold))
        stage.write(events, event_files.VERSION + scalars(range(1, 51), fold)).wait(60)
    assert [len(run["files"]) for run in stage.runs()] == [4]


def test_a_second_training_in_one_allocation_is_a_run_of_its_own(stage):
    logs = {f"{name}_{A}.log": loop_log(1, 50, seed) for seed, name in enumerate(("bert", "gpt"))}
    runs = at_rest(stage, {f"slurm-{A}.out": "Job started\n"} | logs).runs()
    assert [run["metrics"]["loss"]["count"] for run in runs if run["step"]] == [50, 50]


def test_each_trial_of_one_process_keeps_the_event_file_beside_its_log(stage):
    for seed in range(3):
        stage.write(f"multirun/{seed}/train.log", loop_log(1, 50, seed))
        events = event_files.VERSION + scalars(range(1, 51), seed)
        stage.write(f"multirun/{seed}/tb/events.out.tfevents.{seed}.n1.77.{seed}", events)
    assert [len(run["files"]) for run in stage.up().runs()] == [2, 2, 2]


def test_a_history_that_is_written_after_the_last_line_is_not_a_neighbours(stage):
    stage.write(f"slurm-{A}.out", saving_to("out/a") + loop_log(1, 1000), age=900)
    stage.write("out/a/history.csv", "step,loss\n" + rows(range(1, 1001), 0), age=860)
    stage.write(f"slurm-{B}.out", loop_log(1, 250, 1) + OOM, age=850).up().wait(60)
    assert outcomes(stage) == [DEAD, ("finished", None, 1000)]


def test_a_job_that_died_without_a_word_is_not_finished_by_the_next(stage):
    def launch(job, last, seed):
        events = event_files.VERSION + scalars(range(1, last + 1), seed)
        log = saving_to("out") + loop_log(1, last, seed)
        return {f"slurm-{job}.out": log, f"out/events.out.tfevents.{job}.n1.{job}.0": events}

    runs = at_rest(stage, launch(A, 250, 0), launch(B, 1000, 1)).runs()
    assert sorted(run["step"] for run in runs) == [250, 1000]


def test_tries_with_one_seed_each_take_the_events_that_ended_with_them(stage):
    def launch(job, last):
        events = event_files.VERSION + scalars(range(1, last + 1), 0)
        log = saving_to("out") + loop_log(1, last) + OOM
        return {f"slurm-{job}.out": log, f"out/events.out.tfevents.{job}.n1.{job}.0": events}

    runs = at_rest(stage, launch(A, 100), launch(B, 200), launch(B + 1, 300)).runs()
    assert sorted((run["step"], len(run["files"])) for run in runs) == [
        (100, 2),
        (200, 2),
        (300, 2),
    ]


def test_a_job_that_loads_its_own_checkpoint_does_not_cure_its_neighbour(stage):
    dead = loop_log(1, 250) + "Saved checkpoint to out/s0/step_200.pt\n" + OOM
    resumed = "Resuming from checkpoint out/s1/step_200.pt\n" + loop_log(201, 1000)
    at_rest(stage, {f"{A}/train.log": dead}, {f"{B}/train.log": resumed})
    assert outcomes(stage) == [DEAD, ("finished", None, 1000)]


def test_a_job_whose_log_is_still_buffered_keeps_its_events(stage):
    stage.write("bert.log", "Start training\n").up().wait(200)
    stage.write("gpt.log", loop_log(1, 250, 1)).wait(20)
    stage.write("out/bert/events.out.tfevents.1.n1.11.0", event_files.VERSION + scalars([1, 2], 0))
    assert {run["name"]: len(run["files"]) for run in stage.wait(20).runs()} == {
        "bert": 2,
        "gpt": 1,
    }


def test_a_resume_from_a_folder_below_the_output_joins(stage):
    resumed = "Resuming from checkpoint exp/models/step_200.pt\n" + loop_log(201, 1000)
    first = saving_to("exp") + loop_log(1, 250) + TIME_LIMIT
    at_rest(stage, {f"sft_{A}.out": first}, {f"sft_{B}.out": resumed})
    assert outcomes(stage) == [("finished", None, 1000)]


def test_submitits_log_is_no_run_while_it_has_nothing_to_tell(stage):
    files = {"0/train.log": loop_log(1, 1000), f".submitit/{A}/{A}_0_log.out": "Starting\n"}
    assert outcomes(at_rest(stage, files)) == [("finished", None, 1000)]


def test_a_table_that_gains_a_column_after_the_finish_stays_its_jobs(stage):
    steps = range(50, 1001, 50)
    stage.write("train.log", loop_log(1, 1000)).write("metrics.csv", "step,loss\n" + rows(steps, 0))
    wider = "step,loss,test_acc\n" + rows(steps, 0).replace("\n", ",\n") + "1000,,0.9\n"
    [run] = stage.up().wait(60).write("metrics.csv", wider, mode="wb").wait(9).wait(4000).runs()
    assert (stage.outcome(), stage.sent()) == (("finished", 1, 1000), [])
    assert (run["metrics"]["loss"]["count"], run["metrics"]["test_acc"]["count"]) == (1000, 1)
