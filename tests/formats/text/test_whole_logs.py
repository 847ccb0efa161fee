"""What a scan makes of whole logs, in the wordings of each framework and launcher."""

# ruff: noqa: E501 - a log line is easier to read whole

import pytest

from monitor.formats.text import TextParser
from tests.support.scanning import run_of
from tests.support.text_logs import WIPE, bar, traceback, trainer_log

HALF_WAY = trainer_log(stop=25) + "\n"
LOSSES = {10: 0.1, 20: 0.05}
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB"
CHAIN = "\nDuring handling of the above exception, another exception occurred:\n\n"
TIME_LIMIT = (
    "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-03-01T10:00:00 DUE TO TIME LIMIT ***\n"
)

DEATHS = {
    "chained": (traceback("RuntimeError: iostream error") + CHAIN + traceback("RuntimeError: unexpected pos 7 vs 5"), "disk_full"),
    "NCCL lacks memory": (traceback("torch.distributed.DistBackendError: NCCL error") + "Last error:\nCuda failure 2 'out of memory'\n", "out_of_memory"),
    "old NCCL": ("[E ProcessGroupNCCL.cpp:455] Some NCCL operations have failed or timed out.\n", "nccl"),
    "heartbeat": ("[E301 10:00:00.1 ProcessGroupNCCL.cpp:1] [Rank 2] Heartbeat monitor timed out!\n", "nccl"),
    "NCCL in a command": (traceback("subprocess.CalledProcessError: Command '['a.py', 'nccl']' returned non-zero exit status 1."), "exception"),
    "lost GPU": (traceback("RuntimeError: CUDA error: unknown error") + "Unable to determine the device handle for GPU0: GPU is lost.  Reboot the system\n", "hardware"),
    "worker stopped first": (traceback("RuntimeError: DataLoader worker (pid 1) is killed by signal: Terminated. ") + TIME_LIMIT, "time_limit"),
    "long command": ("[ERROR] [launch.py:1:sigkill_handler] [" + "'--flag', " * 400 + "'x'] exits with return code = -9\n", "killed"),
    "Lua Torch": ("luajit: Module.lua:271: cuda runtime error (2) : out of memory at THC.cu:40\n", "out_of_memory"),
    "dash": ("/bin/sh: 1: Killed\n", "killed"),
    "kernel": ("Killed\n[12.5] Out of memory: Killed process 41 (python)\n", "out_of_memory"),
    "Kubernetes": ("      Reason:       OOMKilled\n", "out_of_memory"),
    "LSF": ("TERM_ADMIN: job killed by root or an administrator.\n", "killed"),
    "MPICH": ("=   KILLED BY SIGNAL: 9 (Killed)\n", "killed"),
    "Open MPI": ("Primary job  terminated normally, but 1 process returned\n", "exception"),
    "W&B": ("wandb: Waiting for W&B process to finish... (failed 1).\n", "exception"),
    "garbled": (traceback("    return f(x)torch.cuda\n.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB"), "out_of_memory"),
    "script goes on": (traceback(OOM) + "Training completed!\n", "out_of_memory"),
    "SkyPilot": (traceback(OOM, "(head, rank=0, pid=12) "), "out_of_memory"),
    "SageMaker": (traceback(OOM, "[1,mpirank:0,algo-1]<stderr>:"), "out_of_memory"),
    "unknown prefix": (traceback(OOM, "<<job 7>> "), "out_of_memory"),
    "engine made again": (traceback("KeyError: 1") + "[Rank 0] DeepSpeed info: version=0.14.0\nKilled\n", "killed"),
    "caught": ("Error during training: CUDA out of memory. Tried to allocate 2 GiB\n", "out_of_memory"),
    "exit code": ("Training failed with exit code 137\n", "killed"),
    "Hydra": ("Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n", "exception"),
    "dump signal": ("[E301 10:00:00.1 ProcessGroupNCCL.cpp:1] Received a dump signal due to a collective timeout from rank 3\n", "nccl"),
    "long command killed": (traceback("subprocess.CalledProcessError: Command '[" + "'--flag', " * 900 + "]' died with <Signals.SIGKILL: 9>."), "killed"),
    "srun cleans up": ("srun: error: n1: task 0: Exited with exit code 1\nslurmstepd: error: *** STEP 1.0 ON n1 CANCELLED AT 2026-03-01T10:00:00 ***\n", "exception"),
    "epilogue": ("State: TIMEOUT (exit code 0)\n", "time_limit"),
    "LSF's report": ("Exited with exit code 137.\n", "killed"),
    "LSF's report below an error": (traceback(OOM) + "Exited with exit code 1.\n", "out_of_memory"),
    "PBS's report": ("   Exit Status:        1\n", "exception"),
    "PBS's signal": ("   Exit Status:        271 (Linux Signal 15)\n", "killed"),
    "script exits well": (traceback(OOM) + "State: COMPLETED (exit code 0)\n", "out_of_memory"),
    "relaunched": (traceback("KeyError: 1") + "Setting OMP_NUM_THREADS environment variable for each process to be 1\n" + "Killed\n", "killed"),
}  # fmt: skip


def scan(folder, text):
    return run_of(folder, {"train.log": text})


@pytest.mark.parametrize(("ending", "cause"), DEATHS.values(), ids=DEATHS)
def test_a_death_has_its_cause(tmp_path, ending, cause):
    run = scan(tmp_path, HALF_WAY + ending)
    assert (run["state"], run["cause"], run["loss"]) == ("failed", cause, LOSSES)


@pytest.mark.parametrize(
    "text",
    [
        "E0301 10:00:00.1 1 torch/_inductor/select_algorithm.py:1] CUDA error: out of memory\n",
        "Process Process-3:\n" + traceback("BrokenPipeError: [Errno 32] Broken pipe"),
    ],
)
def test_an_error_that_the_trainer_outlives_is_no_death(tmp_path, text):
    assert scan(tmp_path, HALF_WAY + text)["state"] == "unfinished"


@pytest.mark.parametrize(
    ("ending", "state"),
    [
        ("   Exit Status:        0\n", "finished"),
        ("State: COMPLETED (exit code 0)\n", "finished"),
        ("/lib/call.py:9: UserWarning: Detected KeyboardInterrupt, shutting down\n", "cancelled"),
    ],
)
def test_an_ending_that_is_no_death(tmp_path, ending, state):
    run = scan(tmp_path, HALF_WAY + ending)
    assert (run["state"], run["alerts"]) == (state, [])


def test_the_error_of_a_ray_worker_is_the_one_quoted(tmp_path):
    _, worker = traceback("KeyError: 'answer'").split("\n", 1)
    driver = traceback("ray.exceptions.RayTaskError(KeyError): ray::task() (pid=7, ip=10.0.0.1)")
    [alert] = scan(tmp_path, HALF_WAY + driver + worker)["alerts"]
    assert alert["summary"].endswith(": KeyError: 'answer'.")


def test_of_launches_that_never_trained_the_last_ones_error_is_quoted(tmp_path):
    text = traceback("KeyError: 'old'") + "loading a shard\n" * 40 + traceback("KeyError: 'new'")
    [alert] = scan(tmp_path, text)["alerts"]
    assert alert["summary"].endswith(": KeyError: 'new'.")


def test_many_evaluations_below_an_error_are_more_than_a_buffer_holds(tmp_path):
    evaluations = "".join(f"Epoch {n}, val loss: {1 / n:.4f}\n" for n in range(1, 400))
    error = traceback("KeyError: 1", frame="_run_module_as_main")
    text = "train loss: 0.91\ntrain loss: 0.82\n" + error + evaluations + "train loss: 0.73\n"
    assert scan(tmp_path, text)["state"] == "unfinished"


def test_a_tree_of_settings_in_mid_log_is_a_relaunch_with_its_own_plan(tmp_path):
    def launch(plan, steps):
        tree = "".join(f"  OPTION_{n}: {n}\n" for n in range(8))
        tree = f"Running with config:\nSOLVER:\n  BASE_LR: 0.01\n  MAX_ITER: {plan}\n{tree}"
        return tree + "".join(f"iter: {step}  loss: {50 / step:.4f}\n" for step in steps)

    run = scan(tmp_path, launch(900, range(20, 501, 20)) + launch(600, range(420, 601, 20)))
    assert (run["attempt"], run["step"], run["state"]) == (2, 600, "finished")


def test_a_list_among_the_settings_is_no_curve(tmp_path):
    sizes = "".join(f"  - {size}\n" for size in [*range(900, 100, -50), *range(100, 4000, 50)])
    run = scan(tmp_path, f"Running with config:\nINPUT:\n  SIZES:\n{sizes}" + traceback(OOM))
    assert (run["loss"], [alert["kind"] for alert in run["alerts"]]) == ({}, ["crash"])


def test_a_loggers_tag_may_be_padded(tmp_path):
    ending = "2026-03-01 10:00:00 - NOTE    - Training complete\n"
    assert scan(tmp_path, HALF_WAY + ending)["state"] == "finished"


def test_any_namespace_begins_a_launch_in_a_log_with_no_steps(tmp_path):
    options = ", ".join(f"option_{n}={n}" for n in range(8))
    launch = f"Namespace({options})\n" + "".join(f"loss: {9 / n:.4f}\n" for n in range(1, 200))
    run = scan(tmp_path, launch * 2)
    assert (run["attempt"], run["alerts"]) == (2, [])


def test_epochs_add_up_when_their_last_line_is_out_of_stride(tmp_path):
    def epoch(n):
        lines = (f"train {b}/250 | loss={9 / (n + b / 250):.4f}\n" for b in (80, 160, 240, 250))
        return "".join(lines) + f"Epoch {n}/9 | val_loss={9 / n:.4f}\n"

    run = scan(tmp_path, epoch(1) + epoch(2) + epoch(3))
    assert (run["attempt"], run["step"]) == (1, 750)


def test_a_rate_printed_at_start_up_is_not_the_runs_step(tmp_path):
    opening = "[INFO] [logging.py:9:log_dist] [Rank 0] step=0, skipped=0, lr=[0.0], mom=[0.9]\n"
    dicts = (f"{{'loss': {2 / n}, 'learning_rate': 1e-05, 'epoch': 0.{n}}}\n" for n in (1, 2, 4))
    assert scan(tmp_path, opening + "".join(dicts))["step"] is None


def test_a_loss_dict_may_hold_the_running_time(tmp_path):
    run = scan(tmp_path, HALF_WAY.replace("'epoch'", "'train_runtime': 9.5, 'epoch'"))
    assert (run["state"], run["loss"]) == ("unfinished", LOSSES)


@pytest.mark.parametrize("spelling", ["^M", "#015"])
def test_a_carriage_return_may_be_spelt_out(tmp_path, spelling):
    run = scan(tmp_path, HALF_WAY.replace("\r", spelling))
    assert (run["step"], run["loss"]) == (25, LOSSES)


@pytest.mark.parametrize("score", ["{'f1': 0.8}", "array([[1, 2],\n       [3, 4]])"])
def test_a_score_need_not_be_a_number(tmp_path, score):
    run = scan(tmp_path, f"{HALF_WAY}{{'eval_loss': 0.7, 'eval_x': {score}, 'epoch': 0.62}}\n")
    assert list(run["eval_loss"].values()) == [0.7]


@pytest.mark.parametrize(
    ("opening", "aside"),
    [
        ("", WIPE + "{'ce_loss': 9.5, 'epoch': 0.12}\n" + bar(5, 40)),
        ("[INFO|trainer.py:1] 2026-03-01 10:00:00,1 >> ***** Running training *****\n", "loss: 9.5\n"),
    ],
)  # fmt: skip
def test_what_a_script_adds_before_the_first_dict_is_not_the_loss(tmp_path, opening, aside):
    text = opening + HALF_WAY.replace(bar(5, 40), bar(5, 40) + aside)
    assert scan(tmp_path, text)["loss"] == LOSSES


LOGS = {
    "Megatron of 2019": (
        " iteration 10/ 90 | elapsed time per iteration (ms): 8.5 | lm loss 6.5E+00 | loss scale 8.0 |\n"
        "valid_en loss at iteration 10 | lm loss value: 6.75E+00 |\n",
        {"loss": {10: 6.5}, "eval_loss": {10: 6.75}, "loss_scale": 8},
    ),
    "Megatron with a NaN, on one line": (
        " iteration 1/ 9 | consumed samples: 8 | lm loss: 6.5E+00 | z_loss: 1.0E+00 |"
        " iteration 2/ 9 | consumed samples: 16 | z_loss: 1.0E+00 |\n",
        {"loss": {1: 6.5}, "step": 2},
    ),
    "DeepSpeed-Chat": (
        "Epoch: 0, Step: 0, Rank: 0, loss = 2.5\nEpoch: 0, Step: 0, Rank: 1, loss = 9.5\nppl: 7.4, loss: 2.0\n",
        {"loss": {0: 2.5}, "eval_loss": {0: 2.0}},
    ),
    "apex": ("OVERFLOW! Skipping step. Reducing loss scale to 64.0\n", {"overflows": 1, "loss_scale": 64}),
    "fairseq with short epochs": (
        "| epoch 001 | loss 9.5 | num_updates 60\n| epoch 002:  40 / 60 loss=7.5, num_updates=100\n"
        "| epoch 002 | valid on 'valid' subset | valid_loss 7.25 | num_updates 120\n",
        {"loss": {100: 7.5}, "eval_loss": {120: 7.25}},
    ),
    "fairseq with epochs alone": (
        "| epoch 001 | loss 9.5 | num_updates 60\n| epoch 002 | loss 7.5 | num_updates 120\n",
        {"loss": {60: 9.5, 120: 7.5}},
    ),
    "fairseq's bar": (
        bar(0, 50, "epoch 001") + bar(10, 50, "epoch 001") + bar(11, 50, "epoch 001", "loss=7.5, num_updates=10") + "\n",
        {"loss": {10: 7.5}},
    ),
    "modded-nanogpt": (
        'import os\nloss = 0.5\nprint(f"step:{step} train_loss:{loss:.4f}")\n' + "=" * 80 + "\n"
        "step:1/2 train_time:9ms step_avg:nanms\nstep:2/2 val_loss:3.25 train_time:18ms step_avg:9.0ms\n",
        {"loss": {}, "eval_loss": {2: 3.25}, "state": "finished"},
    ),
    "llm.c": ("s:0 tel:7.25\ns:0 trl:7.5 lr:0.0006 norm:1.20\n", {"loss": {0: 7.5}, "eval_loss": {0: 7.25}}),
    "Composer by epochs": (
        "Config:\nmax_duration: 2ep\nlr: 0.1\n******\n[epoch=2][batch=10/50]:\n\t Train loss/train/total: 2.5\n",
        {"loss": {60: 2.5}, "total_steps": 100},
    ),
    "Composer by tokens": (
        "[token=900/9000]:\n\t Train time/batch: 9\n\t Train loss/train/total: 2.5\n",
        {"loss": {10: 2.5}},
    ),
    "Detectron2": (
        "[03/01 10:00:00 d2.utils.events]:  eta: 0:01:00  iter: 19  total_loss: 2.5  loss_cls: 0.5\n"
        "[03/01 10:00:01 d2.engine.hooks]: Total training time: 0:03:20 (0:00:02 on hooks)\n",
        {"loss": {19: 2.5}, "state": "finished"},
    ),
    "timm": (
        "Train: 0 [  10/50 ( 22%)]  Loss: 2.5 (4.60)\n*** Best metric: 1.0 (epoch 0)\n",
        {"loss": {10: 2.5}, "state": "finished"},
    ),
    "MMCV": (
        "workflow: [('train', 1)], max: 1 epochs\nEpoch [1][50/55]\tlr: 2e-02, data_time: 0.1, loss: 2.5\n"
        "Saving checkpoint at 1 epochs\n",
        {"loss": {50: 2.5}, "state": "finished"},
    ),
    "ms-swift's last record": (
        '{"loss": 2.5, "global_step": 1}\n{"loss": 1.5, "global_step": 2}\n'
        '{"global_step": 2, "log_history": [{"loss": 2.5, "step": 1}, {"loss": 1.5, "step": 2}]}\n',
        {"loss": {1: 2.5, 2: 1.5}},
    ),
    "a callback's step": ("Step 7: {'loss': 2.5, 'learning_rate': 0.1, 'epoch': 0.5}\n", {"loss": {7: 2.5}}),
    "indented JSON": ('go\n{\n  "loss": 2.5,\n  "step": 7\n}\n', {"loss": {7: 2.5}}),
    "a narrow terminal": ("go\n{'loss': 2.5, 'learning_r\nate': 0.1, 'epoch': 0.5}\n", {"loss": [2.5]}),
    "code in a sample": ("import os\n7 | step 7 | loss 2.5125\n", {"loss": {7: 2.5125}}),
    "a loop's own scaler": ("Step 9: gradient overflow, skipping step, loss scale reduced to 64\n", {"overflows": 1, "loss_scale": 64}),
    "torchrun's clean exit": ("step 1 loss 2.5\n[default] worker group successfully finished.\n", {"state": "finished"}),
    "a helper is stopped": ("step 1 loss 2.5\n训练完成！\na.sh: line 3: 41 Terminated  nvidia-smi -l\n", {"state": "finished"}),
    "a critic's loss": ('{"step": 1, "policy_loss": 0.5, "value_loss": 9.5}\n', {"loss": {1: 0.5}}),
}  # fmt: skip


@pytest.mark.parametrize(("text", "facts"), LOGS.values(), ids=LOGS)
def test_a_frameworks_log_gives_its_facts(tmp_path, text, facts):
    run = scan(tmp_path, text)
    assert {name: run[name] for name in facts} == facts


def test_nothing_in_a_tree_of_settings_is_a_reading(tmp_path):
    tree = "MODEL:\n  LOSS_MASK_W: 0.5\n# sizes\nSOLVER:\n  STEPS: (600, 800)\nTEST:\n  SIZE: 8\n"
    model = "Net(\n  (head): Matcher\n      cost_class: 2.0\n)\n"
    steps = "".join(f"iter: {step}  total_loss: {20 / step}\n" for step in (20, 40))
    launch = f"Contents of a.yaml:\n{tree}Running with config:\n{tree}{model}{steps}"
    run = scan(tmp_path, launch * 2)
    assert (run["attempt"], run["loss"], run["eval_loss"]) == (2, {20: 1.0, 40: 0.5}, {})
    assert run["metrics"]["loss"]["first"] == 1.0


def test_steps_that_wandb_copies_below_a_ctrl_c_do_not_undo_it(tmp_path):
    before, after = (f"iter {n}, loss is {9 / n:.4f}\n" for n in (1, 2))
    assert scan(tmp_path, before + traceback("KeyboardInterrupt") + after)["state"] == "cancelled"


@pytest.mark.parametrize(
    "heading", ["New data, epoch {}", "Epoch: [{} | 9]", "Training at Epoch #{}"]
)
def test_a_heading_in_any_words_numbers_the_epochs(tmp_path, heading):
    lines = "Step 1 loss 0.9\nStep 2 loss 0.5\nStep 3 loss 0.1\n"
    run = scan(tmp_path, "".join(f"{heading.format(n)}\n{lines}" for n in range(1, 10)))
    assert (run["attempt"], run["step"], len(run["loss"])) == (1, 27, 27)


def test_epochs_and_batches_may_go_by_their_initials(tmp_path):
    lines = (f"E{e} B{b}/40 | Loss:{9 / (e + b / 40):.4f}\n" for e in (1, 2) for b in range(1, 41))
    assert list(scan(tmp_path, "".join(lines))["loss"]) == list(range(1, 81))


def test_two_data_sets_that_are_scored_in_each_epoch_are_no_steps(tmp_path):
    def epoch(n):
        scores = (f"Epoch {n} | Set {k} | ARI {n / 50:.3f} | NMI 0.{n}{k}\n" for k in (0, 1))
        return "".join(scores) + f"Epoch {n} | Avg Loss {9 / n:.4f}\n"

    run = scan(tmp_path, "".join(map(epoch, range(1, 20))))
    assert (run["step"], len(run["loss"])) == (None, 19)


def test_batches_in_epochs_are_steps_even_with_no_loss(tmp_path):
    lines = (f"Training - Epoch: [{e}/5] [{b}/100] time: 0.8\n" for e in (1, 2) for b in (40, 80))
    run = scan(tmp_path, "".join(lines))
    assert (run["step"], run["total_steps"], run["doubt"]) == (180, 500, "no_loss")


def test_a_setting_for_evaluation_is_no_step_of_the_loss_below_it(tmp_path):
    run = scan(tmp_path, "From epoch 0 to 9\nsave_every=5 val_iter=10\nEpoch 0/9 train_loss=0.5\n")
    assert (run["step"], run["loss"]) == (None, [0.5])


def test_a_loss_whose_name_ends_like_a_counter_is_a_loss(tmp_path):
    drawings = (bar(n, 9, "Epoch 0", f"v_num=1, train/loss_step_step=0.{n}") for n in (1, 2))
    assert scan(tmp_path, "".join(drawings) + "\n")["loss"] == {1: 0.1, 2: 0.2}


def test_yolos_losses_may_have_any_names(tmp_path):
    header = "  Epoch  GPU_mem  box_om  cls_om  Instances  Size\n"
    rows = (bar(7, 7, f"  {n}/2  1.3G  5.{n}  3.4  139  512") for n in (1, 2))
    run = scan(tmp_path, "".join(f"{header}{row}\n" for row in rows))
    assert (run["loss"], run["state"]) == ({7: 5.1, 14: 5.2}, "finished")


def test_an_evaluation_that_equals_the_last_counts_unless_it_was_kept_on_show(tmp_path):
    epoch = (
        "1/2 [=>...] - ETA: 1s - loss: 0.9\n2/2 [====] - 2s 1s/step - loss: 0.8 - val_loss: 0.7\n"
    )
    run = scan(tmp_path, f"Epoch 1/9\n{epoch}Epoch 2/9\n{epoch}")
    assert run["eval_loss"] == {2: 0.7, 4: 0.7}


def test_a_padded_thread_id_indents_no_evaluation(tmp_path):
    prefix = "I0301 10:00:00.000001   405 solver.cpp:359] "
    run = scan(
        tmp_path, f"{prefix}Test net output #0: loss = 2.6\n{prefix}Iteration 0, loss = 2.5\n"
    )
    assert run["eval_loss"] == [2.6]


def test_a_letter_may_name_the_step(tmp_path):
    run = scan(tmp_path, "".join(f"B{n} 98.0% loss: {900 / n:.3f}\n" for n in range(20, 401, 20)))
    assert list(run["loss"]) == list(range(20, 401, 20))


def test_rounds_that_each_end_on_their_total_add_up(tmp_path):
    run = scan(tmp_path, "".join(f"Step 500 of 500; Loss: {9 / n:.3f}\n" for n in (1, 2, 3)))
    assert run["loss"] == {500: 9.0, 1000: 4.5, 1500: 3.0}


def test_kerass_last_batch_printed_twice_is_no_second_round(tmp_path):
    lines = (f"{n}/3 ━━━━━━━━━━ 1s 9ms/step - loss: 0.{n}\n" for n in (1, 2, 3))
    run = scan(
        tmp_path, "".join(lines) + "3/3 ━━━━━━━━━━ 2s 9ms/step - loss: 0.3 - val_loss: 0.4\n"
    )
    assert (run["step"], run["eval_loss"]) == (3, {3: 0.4})


def test_an_rl_table_gives_its_steps_and_its_mean_reward(tmp_path):
    def box(n):
        values = {"total/episodes": 7 * n, "total/steps": 2000 * n, "max_episode_reward": 90}
        values["mean_episode_reward"] = n
        return "".join(f"| {name:20} | {value:6} |\n" for name, value in values.items()) + "-" * 33

    run = scan(tmp_path, "\n".join(map(box, range(1, 9))) + "\n")
    assert (run["step"], run["metrics"]["reward"]["last"]) == (16000, 8)


def test_steps_on_lines_of_their_own_count_but_a_scripts_stages_do_not(tmp_path):
    def steps(numbers):
        return "".join(f"Step {n}\n" for n in numbers)

    assert scan(tmp_path / "many", steps(range(500, 5001, 500)))["step"] == 5000
    assert scan(tmp_path / "few", steps(range(1, 6)))["step"] is None


def test_a_terminals_copy_of_an_evaluation_bar_does_not_replace_a_long_one(tmp_path):
    def part(n):
        loss = f"{{'loss': 0.{n}, 'learning_rate': 1e-05, 'epoch': 0.{n}}}"
        return f"{bar(20 * n, 200, seconds=300 * n)}\n{bar(0, 4)}\n{loss}\n{bar(3, 4)}\n"

    run = scan(tmp_path, "".join(map(part, (1, 2, 3))))
    assert (run["attempt"], run["step"], run["total_steps"]) == (1, 60, 200)


def test_a_time_out_on_another_node_does_not_replace_the_error_that_caused_it(tmp_path):
    log = traceback("FileNotFoundError: a.npy", "n2: [rank4]: ")
    log += "n2: [2026-03-01 10:00:09,000] [ERROR] ['python'] exits with return code = 1\n"
    log += "n1: [2026-03-01 10:10:00,000] [Rank 0] Watchdog caught collective operation timeout\n"
    log += "n1: [2026-03-01 10:11:00,000] [ERROR] ['python'] exits with return code = -6\n"
    [alert] = scan(tmp_path, log)["alerts"]
    assert "FileNotFoundError: a.npy" in alert["summary"]


@pytest.mark.parametrize(("later", "kinds"), [("0.5", []), ("nan", ["nan"])])
def test_only_an_evaluation_before_training_may_be_nan(tmp_path, later, kinds):
    steps = "".join(f"step {n} loss {9 / n:.3f}\n" for n in range(1, 9))
    run = scan(tmp_path, f"Validation Loss: nan\n{steps}Validation Loss: {later}\n")
    assert [alert["kind"] for alert in run["alerts"]] == kinds


def test_the_last_loss_is_the_last_even_if_it_has_no_step(tmp_path):
    log = "Epoch 0, Loss: 0.9\n[Rank 0] step=10, skipped=0, lr=[1e-05]\n"
    loss = scan(tmp_path, log + "Epoch 0, Loss: 0.8\nEpoch 0, Loss: 0.7\n")["metrics"]["loss"]
    assert (loss["count"], loss["first"], loss["last"]) == (3, 0.9, 0.7)


def test_beside_the_trainer_no_other_line_gives_the_reward(tmp_path):
    lines = (
        f"{{'loss': 0.1, 'learning_rate': 1e-06, 'reward': 0.{n}, 'epoch': 0.{n}}}\n"
        f"Queued: {{'avg_reward': 7.{n}}}\n"
        for n in range(1, 6)
    )
    reward = scan(tmp_path, "".join(lines))["metrics"]["reward"]
    assert (reward["count"], reward["last"]) == (5, 0.5)


def test_a_falling_reward_is_no_loss(tmp_path):
    lines = (f"Episode {n} over! Total Reward: {-5.5 * n - n % 3:.2f}\n" for n in range(1, 31))
    metrics = scan(tmp_path, "".join(lines))["metrics"]
    assert ("loss" in metrics, metrics["reward"]["last"]) == (False, -165)


def test_a_short_name_for_the_total_beats_a_part_that_is_called_a_loss(tmp_path):
    lines = (f"step {n} L_adv:{1 / n:.4f},L_total:{50 / n:.4f},d_loss:0.{n}\n" for n in range(1, 9))
    loss = scan(tmp_path, "".join(lines))["metrics"]["loss"]
    assert (loss["first"], loss["last"]) == (50, 6.25)


@pytest.mark.parametrize(("epochs", "state"), [(5, "finished"), (4, "unfinished")])
def test_a_loop_that_counts_from_0_ends_one_short(tmp_path, epochs, state):
    lines = (f"[{n}/5][319/320] Loss_D: 0.{9 - n}\n" for n in range(epochs))
    assert scan(tmp_path, "".join(lines))["state"] == state


def test_a_crash_in_the_launch_after_ctrl_c_is_not_the_cancels_doing(tmp_path):
    losses = "".join(f"server loss: 0.{9 - n}\n" for n in range(6))
    run = scan(tmp_path, traceback("KeyboardInterrupt") + losses + traceback("KeyError: 'x'"))
    assert (run["state"], [alert["kind"] for alert in run["alerts"]]) == ("failed", ["crash"])


def test_a_relaunch_may_print_its_step_on_a_line_of_its_own(tmp_path):
    first = "".join(f"step {n} loss {9 / n:.4f}\n" for n in range(1, 51))
    second = (f"[train] step: {n}, time: 4.{n}\n\tloss: {8 / n:.4f}\n" for n in range(1, 11))
    run = scan(tmp_path, first + traceback("KeyError: 'x'") + "".join(second))
    assert (run["state"], run["attempt"], run["step"]) == ("unfinished", 2, 10)


@pytest.mark.parametrize("line", ["  step {} | loss: {}\n", "train:\n  step: {}\n  loss: {}\n"])
def test_indented_readings_right_below_the_settings_are_no_more_of_them(tmp_path, line):
    losses = enumerate([*(f"{3 / n:.4f}" for n in range(1, 9)), "nan"], 1)
    log = "Config:\noptim:\n  lr: 0.001\n" + "".join(line.format(*each) for each in losses)
    assert [alert["kind"] for alert in scan(tmp_path, log)["alerts"]] == ["nan"]


COUNTED_WITHIN_EPOCHS = {
    "a bar between the numbers": "Epoch: [{e} | 2] ({i} | 4) loss: {loss}",
    "initials": "E{e} B{i} loss: {loss}",
    "the current batch": "Epoch {e} current batch: {i}/4 loss: {loss}",
    "a bare number after the epochs": "[{e}/2] {i} loss: {loss}",
}


@pytest.mark.parametrize("wording", COUNTED_WITHIN_EPOCHS)
def test_batches_add_up_over_epochs(tmp_path, wording):
    line = COUNTED_WITHIN_EPOCHS[wording] + "\n"
    lines = (line.format(e=e, i=i, loss=f"{9 - e}.{9 - i}") for e in (1, 2) for i in range(1, 5))
    run = run_of(tmp_path, {"train.log": "".join(lines)})
    assert (run["attempt"], list(run["loss"])) == (1, list(range(1, 9)))


def test_a_yolo_bar_that_shows_only_its_elapsed_time(tmp_path):
    header = "  Epoch  GPU_mem  box_loss  cls_loss  Instances  Size\n"
    rows = (f"  {e}/2  2.1G  1.{9 - e}  3.1  40  640: 100%|█████| 4/4 00:08\n" for e in range(3))
    run = run_of(tmp_path, {"train.log": "".join(header + row for row in rows)})
    assert run["loss"] == {4: 1.9, 8: 1.8, 12: 1.7}


def test_ignites_bar_with_norms_in_it_and_a_shorter_bar_called_epoch(tmp_path):
    def drawn(label, n, total):
        return f"\r{label}: [{n}/{total}] 50%|██  , loss={total}.{n}, |g|=2.0 [00:0{n}<00:01]"

    log = "".join(drawn("Epoch [1/2]", n, 4) for n in range(1, 5)) + "\n" + drawn("Epoch", 3, 3)
    run = run_of(tmp_path, {"train.log": log + "\n"})
    assert (run["state"], run["loss"]) == ("unfinished", {1: 4.1, 2: 4.2, 3: 4.3, 4: 4.4})


def test_a_json_logger_may_wrap_the_loops_own_line(tmp_path):
    lines = (f'{{"level": "INFO", "message": "step {n} loss 0.{9 - n}"}}\n' for n in (1, 2, 3))
    assert run_of(tmp_path, {"train.log": "".join(lines)})["loss"] == {1: 0.8, 2: 0.7, 3: 0.6}


def test_an_evaluation_of_nan_in_the_trainers_closing_table_is_told(tmp_path):
    table = "***** eval metrics *****\n  epoch      = 1.0\n  eval_loss  = nan\n"
    run = run_of(tmp_path, {"train.log": trainer_log() + table})
    assert [alert["kind"] for alert in run["alerts"]] == ["nan"]


def test_a_nan_below_a_steps_heading_does_not_wait_for_the_next_line():
    parser = TextParser()
    events = parser.feed(b"[step=5/90]\n    train/CrossEntropyLoss=nan\n")
    assert [str(event.metrics["loss"]) for event in events] == ["[nan]"]


def test_elapsed_days_in_json_lines_time_the_steps(tmp_path):
    lines = (
        f'{{"step": {n}, "loss": 0.{9 - n}, "elapsed_time": "1 day, 0:0{n}:00"}}\n'
        for n in range(1, 6)
    )
    assert run_of(tmp_path, {"trainer_log.jsonl": "".join(lines)})["seconds_per_step"] == 60


def test_json_lines_below_a_long_opening_of_something_else_are_read(tmp_path):
    prose = "These are the notes of a long experiment that has many pages\n" * 1500
    records = "".join(f'{{"step": {n}, "loss": {9 / n}}}\n' for n in range(1, 3000))
    assert len(run_of(tmp_path, {"experiment.txt": prose + records})["loss"]) == 2999


def test_a_nan_in_the_second_line_of_each_step_is_told(tmp_path):
    norms = ("nan" if n >= 700 else f"1.{n % 7}" for n in range(1, 720))
    steps = (f"step {n} loss {9 / n:.5f}\naux_loss {norm}\n" for n, norm in enumerate(norms, 1))
    run = run_of(tmp_path, {"train.log": "".join(steps)})
    assert [(alert["kind"], alert["step"]) for alert in run["alerts"]] == [("nan", 700)]
