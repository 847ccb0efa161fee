"""Each framework's own lines."""

# ruff: noqa: E501 - a log line is easier to read whole

import math

import pytest

from monitor.formats.text import TextParser
from monitor.model.events import Batch, Closing, Configured, Finish, Launch, Overflow, Saved
from tests.support.text_logs import (
    megatron_line,
    of_type,
    read,
    series,
)

FAIRSEQ = "2026-03-01 10:00:00 | INFO | {} | "
MMENGINE = "03/01 10:00:00 - mmengine - INFO - "

LOGS = {
    "NeoX": (
        " samples/sec: 51.8 | iteration 200/ 5000 | elapsed time per iteration (ms): 812.4 |"
        " lm_loss: 6.1E+00 |\n validation results at iteration 200 | lm_loss value: 6.5E+00 |\n",
        [(200, 6.1)],
        [(200, 6.5)],
    ),
    "fairseq": (
        FAIRSEQ.format("train_inner") + "epoch 002:    200 / 9000 loss=7.1, num_updates=9196\n"
        + FAIRSEQ.format("valid") + "epoch 002 | valid on 'valid' subset | loss 7.5 | "
        "num_updates 9196 | best_loss 7.4\n"
        + FAIRSEQ.format("train") + "epoch 002 | loss 7.3 | num_updates 9200\n",
        [(9196, 7.1)],
        [(9196, 7.5)],
    ),
    "fairseq JSON": (
        '{"epoch": 1, "update": 0.022, "loss": "7.1", "num_updates": "196"}\n'
        '{"epoch": 1, "valid_loss": "7.5", "valid_num_updates": "196"}\n',
        [(196, 7.1)],
        [(196, 7.5)],
    ),
    "nanoGPT": (
        "step 0: train loss 4.2, val loss 4.3\niter 0: loss 4.1, time 120.51ms, mfu -100.00%\n",
        [(0, 4.1)],
        [(0, 4.3)],
    ),
    "DeepSpeed pipeline": (
        "steps: 200 loss: 2.3456 iter time (s): 1.234 samples/sec: 51.864\n",
        [(200, 2.3456)],
        [],
    ),
    "OLMo": (
        "2026-03-01 10:00:00.123\tn1:0\tolmo.train:967\tINFO\t[step=20/9000,epoch=0]\n"
        "    optim/total_grad_norm=1.234\n    train/CrossEntropyLoss=7.1\n"
        "    throughput/total_tokens=1,048,576\n"
        "[step=21/???,epoch=1,eta=2h]\n    train/CE loss=7.0\n    train/Z loss=0.1\n"
        "Running evaluation for 'c4'...\n    eval/c4/CrossEntropyLoss=7.5\n",
        [(20, 7.1), (21, 7.0)],
        [(21, 7.5)],
    ),
    "Composer": (
        "[epoch=2][batch=20/500]:\n\t Train time/batch: 519\n\t Train loss/train/total: 7.1\n"
        "[Eval batch=50/50] Eval on eval data:\n\t Eval metrics/eval/LanguageCrossEntropy: 7.5\n",
        [(520, 7.1)],
        [(520, 7.5)],
    ),
    "MMEngine": (
        MMENGINE + "Epoch(train)  [3][ 50/500]  lr: 1.0e-03  eta: 1:02:03  time: 0.9  "
        "data_time: 0.2  loss_cls: 0.3  loss: 0.8\n"
        + MMENGINE + "Epoch(val) [3][10/10]  coco/bbox_mAP: 0.59\n",
        [(1050, 0.8)],
        [],
    ),
    "MMCV": (
        "2022-11-24 11:29:44,267 - mmdet - INFO - Epoch [2][50/500]\tlr: 9.8e-03, eta: 0:04:22, "
        "time: 1.4, data_time: 0.2, loss_bbox: 0.1, loss: 2.5\n",
        [(550, 2.5)],
        [],
    ),
    "timm": (
        "Train: 3 [  50/1251 (  4%)]  Loss: 4.512 (4.60)  Time: 0.3s, 3000.1/s  LR: 1.0e-03\n"
        "Test: [   0/48]  Time: 1.1 (1.1)  Loss: 2.0 (2.0)\n"
        "Test: [  48/48]  Time: 0.1 (0.2)  Loss: 3.0 (2.5)\n",
        [(3803, 4.512)],
        [(3803, 2.5)],
    ),
    "Swin": (
        "Train: [3/300][50/1251]\teta 0:08:14 lr 0.0005\tloss 4.5 (4.6)\tgrad_norm 2.1 (inf)\n",
        [(3803, 4.5)],
        [],
    ),
    "DETR": (
        "Epoch: [0]  [  50/7393]  eta: 0:41:02  lr: 0.0001  loss: 12.3 (13.0)  loss_ce: 1.0 (1.1)\n"
        "Averaged stats: lr: 0.0001  loss: 12.0 (12.5)\n"
        "Test:  [ 0/10]  eta: 0:00:09  loss: 9.0 (9.0)\nAveraged stats: loss: 9.5 (9.2)\n",
        [(50, 12.3)],
        [(50, 9.2)],
    ),
    "Keras 2": (
        "Epoch 3/10\n\r 50/500 [==>.......] - ETA: 41s - loss: 0.8\b\b\b\r"
        "500/500 [==========] - 46s 92ms/step - loss: 0.7 - val_loss: 0.9\n"
        "20/20 [==========] - 1s 9ms/step - loss: 0.95\n",
        [(1050, 0.8), (1500, 0.7)],
        [(1500, 0.9)],
    ),
    "Keras 3": (
        "Epoch 1/10\n\x1b[1m 50/500\x1b[0m \x1b[32m━━\x1b[0m━━━━ \x1b[1m41s\x1b[0m 92ms/step - "
        "accuracy: 0.71 - loss: 0.8\nEpoch 2/10\n500/500 - 46s - 92ms/step - loss: 0.7\n",
        [(50, 0.8), (1000, 0.7)],
        [],
    ),
    "LLaMA-Factory JSON Lines": (
        '{"current_steps": 10, "total_steps": 900, "loss": 1.9, "eval_loss": null, "epoch": 0.03}\n'
        '{"current_steps": 10, "total_steps": 900, "loss": null, "eval_loss": 2.0, "epoch": 0.03}\n',
        [(10, 1.9)],
        [(10, 2.0)],
    ),
    "ms-swift": (
        "{'loss': 1.9, 'learning_rate': 1e-05, 'epoch': 0.1, 'global_step/max_steps': '10/900'}\n",
        [(10, 1.9)],
        [],
    ),
    "nested JSON Lines": (
        '{"step": 5, "metrics": {"train/loss": 1.5}}\n{"step": 5, "split": "val", "loss": 1.7}\n'
        '{"step": 6, "tag": "loss", "value": 1.4}\n',
        [(5, 1.5), (6, 1.4)],
        [(5, 1.7)],
    ),
    "Ultralytics": (
        "      Epoch    GPU_mem   box_loss   cls_loss   dfl_loss  Instances       Size\n"
        "\r      1/100      2.51G      1.217      3.5      1.2         81        640:  50%|█ | 4/8"
        " [00:02<00:02,  2.0it/s]"
        "\r      2/100      2.51G      1.117      3.5      1.2         81        640:  50%|█ | 4/8"
        " [00:02<00:02,  2.0it/s]\n",
        [(4, 1.217), (12, 1.117)],
        [],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", LOGS)
def test_losses_and_evaluations(name):
    text, losses, evaluations = LOGS[name]
    events = read(text)
    assert series(events) == losses
    assert series(events, "eval_loss") == evaluations


def test_a_megatron_line_gives_all_its_fields():
    (reading,) = read(megatron_line(61))
    assert (reading.counters, reading.size, reading.step_seconds) == ([61], 1000, [0.8125])
    assert reading.times == [1772359261.25]
    assert reading.metrics["learning_rate"] == [1.5e-4]
    assert reading.metrics["loss_scale"] == [4096]
    assert reading.metrics["consumed samples"] == [488]


def test_megatrons_skips_count_unless_overflow_lines_give_them():
    skipped = megatron_line(20, loss="", skipped=10)
    assert [event.count for event in of_type(read(skipped * 2), Overflow)] == [10]
    told = "[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 8, reducing to 4\n"
    assert [event.count for event in of_type(read(told + skipped), Overflow)] == [1]


def test_megatrons_course():
    events = read(
        "  successfully loaded checkpoint from /ckpt [ t 1/1, p 1/1 ] at iteration 100\n"
        + megatron_line(110)
        + "  successfully saved checkpoint from iteration     110 to /ckpt\n"
        "[after training is done] datetime: 2026-03-01 10:05:00\n"
    )
    assert of_type(events, Launch)[0].resumed_from == 100
    assert [(e.path, e.step) for e in of_type(events, Saved)] == [("/ckpt/iter_0000110", 110)]
    assert [type(event) for event in events[-2:]] == [Finish, Closing]


@pytest.mark.parametrize(
    ("line", "before", "after"),
    [
        (
            "[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 8, reducing to 4",
            8,
            4,
        ),
        (
            "[deepscale] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 1, reducing to 1",
            1,
            1,
        ),
        ("[deepspeed] OVERFLOW! Skipping step. Attempted loss scale: 8.0, reducing to 4.0", 8, 4),
        ("OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 8, but hysteresis is 2.", 8, 8),
        ("[deepspeed] OVERFLOW! Rank 0 Skipping step.", None, None),
        ("Overflow detected. Skipping step. Attempted loss scale: 8, reducing to 4.0", 8, 4),
        ("Gradient overflow.  Skipping step, loss scaler 0 reducing loss scale to 4.0", 8, 4),
        ("Gradient overflow, skipping update", None, None),
        ("NOTE: gradient overflow detected, ignoring gradient, setting loss scale to: 4.0", 8, 4),
        ("| WARNING: overflow detected, setting loss scale to: 4.0", 8, 4),
        ("AMP: overflow detected, setting scale to to 4.0", 8, 4),
    ],
)
def test_every_wording_of_an_overflow(line, before, after):
    (overflow,) = read(line + "\n")
    assert (overflow.scale_before, overflow.scale_after) == (before, after)


def test_an_overflow_counts_once_however_many_ranks_and_wordings_tell_it():
    def skip(scale):
        every_rank = f"Reducing dynamic loss scale from {scale} to {scale / 2}\n"
        return f"Grad overflow on iteration 4\n{every_rank}" * 4 + (
            "[Rank 0] Overflow detected. Skipping step. "
            f"Attempted loss scale: {scale}, reducing to {scale / 2}\n{every_rank}"
        )

    assert [event.scale_after for event in of_type(read(skip(8) + skip(4)), Overflow)] == [4, 2]


def test_the_saw_tooth_is_not_taken_for_copies():
    skip = "Gradient overflow.  Skipping step, loss scaler 0 reducing loss scale to 4.0\n" * 8
    text = skip + "step 1000 loss 0.5\nstep 2000 loss 0.5\n" + skip
    assert len(of_type(read(text), Overflow)) == 2


def test_deepspeeds_steps_are_followed_only_where_nothing_better_counts():
    line = "[Rank 0] step=10, skipped=0, lr=[0.0001], mom=[(0.9, 0.999)]\n"
    assert series(read(line), "learning_rate") == [(10, 0.0001)]
    assert len(read("step 80 loss 0.5\n" + line)) == 1


@pytest.mark.parametrize(
    "dump",
    [
        "TrainingArguments(\nfp16=True,\nlearning_rate=0.001,\nmax_steps=900,\n)\n",
        "---- arguments ----\n  fp16 ....... True\n  lr ......... 0.001\n  train_iters .. 900\n"
        "---- end of arguments ----\n",
        "Namespace(betas=(0.9, 0.99), fp16=True, lr=[0.001], max_update=900, seed=1)\n",
        "{'common': {'seed': 1, 'fp16': True}, 'optimization': {'max_update': 900, 'lr': [0.001]}}\n",
    ],
)
def test_a_settings_dump_is_a_config_and_nothing_else(dump):
    events = read(dump)
    (config,) = [event.config for event in of_type(events, Configured)]
    assert (config.max_steps, config.learning_rate, config.precision) == (900, 0.001, "fp16")
    assert not of_type(events, Batch)


def test_json_may_hold_bare_nan():
    ((step, loss),) = series(read('{"step": 3, "loss": NaN}\n'))
    assert step == 3
    assert math.isnan(loss)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("GPU available: True (cuda), used: True\n", "bar_not_written"),
        ("Setting ds_accelerator to cuda\nstep 1 loss 0.5\n", "overflows_hidden"),
        (
            "TrainingArguments(\nfp16=True,\n)\n{'loss': 1.0, 'learning_rate': 0.1, 'epoch': 0.1}\n",
            "loss_scale_unlogged",
        ),
    ],
)
def test_the_report_says_what_cannot_be_seen(text, code):
    parser = TextParser()
    parser.feed(text.encode())
    (note,) = parser.report().notes
    assert note.code == code
    assert note.fix


@pytest.mark.parametrize("announced", [False, True])
def test_an_overflow_that_keeps_the_scale_counts_once(announced):
    def skip(iteration):
        every_rank = (
            f"Grad overflow on iteration: {iteration}\n"
            "Keeping dynamic loss scale at 8, hysteresis now 1\n"
        )
        summary = (
            "[Rank 0] Overflow detected. Skipping step. Attempted loss scale: 8, reducing to 8\n"
        )
        return every_rank * 2 + summary * announced

    overflows = of_type(read(skip(4) + skip(5) + skip(9)), Overflow)
    assert [event.scale_after for event in overflows] == [8, 8, 8]


def test_of_several_evaluation_sets_the_first_gives_the_evaluation_loss():
    log = "".join(
        f"{{'eval_{name}_loss': {loss}, 'eval_{name}_runtime': 1.5, 'epoch': {epoch}}}\n"
        for epoch in (1.0, 2.0)
        for name, loss in (("code", 0.5), ("prose", 2.5))
    )
    events = read(log)
    assert [loss for _, loss in series(events, "eval_loss")] == [0.5, 0.5]
    assert [loss for _, loss in series(events, "eval_prose_loss")] == [2.5, 2.5]
