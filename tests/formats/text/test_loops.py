"""The fallback, on the ways in which people print from their own loops."""

# ruff: noqa: E501 - a log line is easier to read whole

import json
import math

import pytest

from monitor.model.events import Batch, Progress
from tests.support.text_logs import (
    attempt,
    bar,
    metrics,
    of_type,
    read,
    series,
)

STEP_100_LOSS_HALF = [
    "Epoch 3 step 100 loss 0.5",
    "step=100 loss=0.5 lr=1e-4",
    "Step 100 | loss:0.5 lr:2e-05 tokens_per_second_per_gpu:812.1",
    "Epoch [1/10], Step [100/600], Loss: 0.5000",
    "Epoch: 1/10, Batch: 100/600, Training Loss: 0.5, Accuracy: 91.2%",
    "[1,   100] loss: 0.500",
    "[Epoch 1/200] [Batch 100/938] [D loss: 0.5] [G loss: 0.9]",
    "[1/25][100/1583]\tLoss_D: 0.5\tLoss_G: 4.2\tD(x): 0.9",
    "Train Epoch: 1 [100/60000 (0%)]\tLoss: 0.500000",
    "loss: 0.500000  [  100/60000]",
    "| epoch   1 |   100/ 2928 batches | lr 5.00 | ms/batch 12.1 | loss  0.50 | ppl   1.6",
    "| epoch   1 step      100 |    100 batches | lr 0.00025 | ms/batch 9.1 | loss 0.50 | bpc 1.1",
    "Average loss at step 100: 0.5",
    "Training loss (for one batch) at step 100: 0.5000",
    "Loss after iteration 100: 0.5",
    "epoch: 1 step: 100, loss is 0.5",
    "iter 100, loss tensor(0.5000, device='cuda:0', grad_fn=<NllLossBackward0>)",
    "Iteration 100, loss = 0.5",
    "I0301 10:00:00.123456 1234 solver.cpp:228] Iteration 100 (5.1 iter/s, 3s/20 iters), loss = 0.5",
    "INFO:tensorflow:loss = 0.5, step = 100 (1.234 sec)",
    "step:100/5100 train_loss:0.5000 train_time:1234ms step_avg:141.2ms",
    "step   100/19073 | loss 0.500000 (+nanz)| norm 1.2 (+0.1z)| lr 6.00e-04 | 310.1 ms | 41% MFU",
    "step 00100/21400 (0.47%) | loss: 0.500000 | lrm: 1.00 | dt: 480.21ms | tok/sec: 1,091,786",
    "Epoch 1 | iter 400 step 100 | loss train: 0.500, val: n/a | iter time: 91.20 ms (step)",
    "Iter 100: Train loss 0.500, Learning Rate 1.000e-05, It/sec 1.2",
    "completed step: 100, seconds: 0.5, TFLOP/s/device: 150.1, total_weights: 8192, loss: 0.500",
    "[03/01 10:00:00 d2.utils.events]:  eta: 1:02:03  iter: 100  total_loss: 0.5  loss_cls: 0.1",
    "[2026/03/01 10:00:00] ppocr INFO: epoch: [1/9], global_step: 100, lr: 0.001, loss: 0.5",
    "26-03-01 10:00:00.123 - INFO: <epoch:  0, iter:     100, lr:2.000e-04> G_loss: 5.000e-01",
    "(epoch: 1, iters: 100, time: 0.1, data: 0.2) loss_G: 0.500 loss_D: 0.3",
    "[2026-03-01 10:00:00] (step=0000100) Train Loss: 0.5000, Train Steps/Sec: 1.20",
    "2026-03-01 10:00:00.123 | INFO     | __main__:train:88 - step 100 loss 0.5",
    "2026-03-01 10:00:00,123 - test_run - INFO - step 100 - loss 0.5",
    "Training epoch 0, iteration 100/999 | lr: 0.0001 | global_step: 100 | reduced_train_loss: 0.5",
    "[titan] 2026-03-01 10:00:00,123 - root - INFO - step: 100  loss:  0.50000  memory: 4.1GiB(5%)",
    "step:100 - actor/pg_loss:0.5 - critic/score/mean:0.3 - timing_s/step:61.2",
    "epoch: 0|step: 100|ppo_ep: 1|act_loss: 0.5|cri_loss: 0.1",
    "Epoch: 0, Step: 100, Rank: 0, loss = 0.5",
    "Epoch1 Step100 Loss:0.5",
    "100/1000 loss: 0.5",
    "[100/1000] loss 0.5",
    "Step 100 of 1000 -> loss 0.5",
    "Batch 100 of 1,200. Elapsed: 0:00:41. Loss: 0.5",
    "Epoch:[1/2](100/4416) loss:0.500 lr:0.000550 epoch_Time:41.0min:",
    "Iters: 100/20000 || Lr: 0.02 || Task Loss: 0.5 || KD Loss: 1.5|| Cost Time: 0:00:09",
    "Transformer | epoch 0 | step 100 |avg loss 0.500 |avg tokens 4746.0 |tokens/s 34029.2 |",
    "Epoch 1, batch 100, loss[loss=0.5, over 1200 frames], tot_loss[loss=0.7], batch size: 12",
    "{'step': 100, 'loss': 0.5, 'lr': 0.001}",
    "step 100 {'loss': 0.5, 'acc': 0.9}",
    "train - step 100: loss=0.5, val_acc=0.3",
    "global_step=100, micro_step=3, loss=0.5",
    "Update 100: loss 0.5",
    "[100]\ttrain-logloss:0.50000\teval-logloss:0.60000",
    "[100]\ttraining's binary_logloss: 0.5\tvalid_1's binary_logloss: 0.6",
    "[2026-03-01 10:00:00] Ep. 1 : Up. 100 : Sen. 12,800 : Cost 0.50000000 : Time 12.34s",
    "it 100 loss 0.5",
    "step 100 loss:.5",
    "Step 100/1000\n  loss: 0.5",
    "epochs: 10\nstep 100/1000 loss 0.5",
    "The loss at step 100 is 0.5",
    "Step: 100，Loss：0.5",
    "100: loss 0.5",
    "[100] loss=0.5 lr=0.001",
    "100 | loss 0.5 | lr 5.0e-04 | 312.1ms",
    "100 train 0.5",
    "Data loading time: 0.1 | step 100 | loss 0.5",
    "Epoch 1 [100/600] Loss 0.5 Acc 81.2% (812/1000)",
    "('Epoch:', 1, 'Step:', 100, 'Loss:', 0.5)",
    "step 100 loss 0.5\nEpoch 1 done | global_step 100 | avg loss 0.6",
    "100 [D loss: 0.5, acc.: 50.00%] [G loss: 0.9]",
    "step 100 patches/l1_loss 0.2 patches/total_loss 0.5",
    " 100: 0.5, 0.6 avg loss, 0.001000 rate, 3.2 seconds, 6400 images",
    "Train loss 100 0.5 Grad Norm 1.2 3.10s/it",
    "After 100 training step(s), loss on training batch is 0.5.",
    "Step... (100 | Loss: 0.5, Learning Rate: 0.0001)",
    "E1 S100 loss=0.5",
    "Epoch 1:100 loss 0.5",
    "[1/4, 100/600] loss 0.5",
    "1epoch:train:81-100batch: iter_time=0.001, loss_ctc=3.1, loss=0.5",
    "step 100 loss tf.Tensor(0.5, shape=(), dtype=float32)",
    "step 100 ce_loss 0.2 tot_loss 0.5",
    "step 100 D_loss 0.5\nstep 100 G_loss 4.5",
    "Cost after iteration 100: 0.5",
    "Step 100/400; acc: 41.2; ppl: 30.1; xent: 0.5; lr: 0.001",
    "训练次数：100，损失：0.5",
    "Step 100 per-step time 0.5s\n{'Loss/box_loss': 0.2,\n 'Loss/total_loss': 0.5,\n 'lr': 0.03}",
    'DLLL {"type": "LOG", "step": [0, 100], "data": {"step_loss": 0.5}}',
]


@pytest.mark.parametrize("line", STEP_100_LOSS_HALF)
def test_a_step_and_its_loss_are_found(line):
    assert series(read(line + "\n")) == [(100, 0.5)]


@pytest.mark.parametrize(
    "line",
    [
        "loss_weight: 0.5",
        "  loss: 0.5",
        "loss_scale: 128.0",
        "aux_loss = 0.4",
        "loss = 1",
        "Best loss so far: 0.31 at step 400",
        "Epoch 00001: val_loss improved from inf to 0.15433",
        "Validation loss decreased (0.52 --> 0.48).  Saving model ...",
        "Final loss: 0.31",
        "Completed training with loss: 0.52; Time: 50.6",
        "wandb:   train/loss 0.25764",
        "python train.py --steps 100 --loss 0.5",
        "Namespace(batch_size=8, epochs=10, loss=0.5, seed=1, steps=100)",
        "{'batch_size': 8, 'steps': 100, 'loss': 0.5, 'seed': 1}",
        "batch_size=8, epochs=10, steps=100, ce_loss=0.5, seed=1, weight_decay=0.1",
        "Question: a shop made a loss of 20 dollars in step 3 and we want to know how much is left",
        "Step 2: the loss is 15 dollars, so the total is 45.",
        '{"text": "step 100 loss 0.5", "id": 7}',
        "completions: [[{'content': 'Step 1: loss = 0.5'}]]",
        "Loading checkpoint out/epoch=3-step=100-loss=0.5.ckpt",
        "    loss = 0.5 * (a + b)",
        "Step 1/5: loading data",
        "Step 2: the loss is 20 dollars",
        "step 100 Loss/learning_rate 0.5",
        "Best Epoch 3 | Val Loss 0.85 | Train Loss 0.99",
        "Model saved at epoch 3 with loss 0.85",
        "Config: epochs 4, batch 32, contrastive loss 0.5",
        "epoch=100, lr=0.001, batch=32, loss_alpha=0.5",
        "train losses: [1.7, 1.1, 0.9]",
        "Epoch 1 time cost: 8.123",
        "Epoch 1 cost: 8.123 seconds",
    ],
)
def test_settings_samples_and_remarks_are_no_readings(line):
    events = read(line + "\n" + line + "\n")
    assert not of_type(events, Batch | Progress)


@pytest.mark.parametrize(
    "line",
    [
        "Validation loss: 0.7",
        "Validation loss on subset valid: 0.7",
        "validate step: 100  loss:  0.7  memory: 4.1GiB(5%)",
        "step:100/5100 val_loss:0.7000 train_time:1234ms",
        "[eval] step 100 | loss 0.7 | ppl 2.0",
        "2026-03-01 10:00:00 INFO [Val] Epoch 1 Loss: 0.7",
        "val Loss: 0.7000 Acc: 0.9150",
        "Test set: Average loss: 0.7000, Accuracy: 9812/10000 (98%)",
        "| end of epoch   1 | time: 31.2s | valid loss  0.70 | valid ppl   2.01",
        "Epoch 1/10 - train_loss: 0.6 - val_loss: 0.7",
        "Epoch 1: Train Loss 0.6, Acc 0.8 | Val Loss 0.7, Acc 0.7",
        "Epoch 1 train: loss 0.6 | val: loss 0.7",
        "Step 100: val loss 0.7 (best 0.6)",
        "Test Error: \n Accuracy: 65.1%, Avg loss: 0.7",
        "Epoch 1 loss 0.7 acc 0.8 (valid)",
        "Epoch: 1, Steps: 106 | Train Loss: 0.6 Vali Loss: 0.7 Test Loss: 0.8",
        "step 100 | train_loss 0.6 | val_loss 0.7",
        "val loss 0.7\ntest loss 0.8",
        "eval metrics: {'step': 100, 'loss': 0.7}",
        "Saving dict for global step 100: accuracy = 0.9, global_step = 100, loss = 0.7",
    ],
)
def test_an_evaluation_is_told_from_training(line):
    events = read(f"step 100/5100 loss 0.5\n{line}\n")
    assert series(events) == [(100, 0.5)]
    assert [value for _, value in series(events, "eval_loss")] == [0.7]


def test_an_evaluations_batches_are_no_readings():
    events = read("step 100/500 loss 0.5\nVal [1/20] loss 0.9\nVal [2/20] loss 0.8\n")
    assert series(events, "eval_loss") == []


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("Epoch [{e}/2], Step [{i}/60], Loss: 0.5", [25, 50, 85, 110]),
        ("[{e}/2][{i}/60] Loss_D: 0.5", [25, 50, 85, 110]),
        ("epoch {e} batch {i} loss 0.5", [25, 50, 75, 100]),
        ("Epoch {e}/2\nbatch {i}/60 loss 0.5", [25, 50, 85, 110]),
        ("batch {i}/60 loss 0.5", [25, 50, 85, 110]),
        ("epoch {e} step {g} loss 0.5", [25, 50, 85, 110]),
        ('{{"epoch": {e}, "iter": {i}, "loss": 0.5}}', [25, 50, 75, 100]),
    ],
)
def test_counters_within_an_epoch_add_up(form, expected):
    lines = [form.format(e=e, i=i, g=60 * (e - 1) + i) + "\n" for e in (1, 2) for i in (25, 50)]
    assert [step for step, _ in series(read("".join(lines)))] == expected


def test_the_total_covers_all_epochs():
    assert attempt(read("Epoch [1/10], Step [100/600], Loss: 0.5\n")).total_steps == 6000


def test_epoch_summaries_count_only_where_steps_have_no_loss():
    summaries = "Epoch 1/2 loss 0.9\nEpoch 2/2 loss 0.8\n"
    assert series(read(summaries)) == [(None, 0.9), (None, 0.8)]
    assert attempt(read(summaries)).finished
    assert series(read("step 5 loss 1.0\n" + summaries)) == [(5, 1.0)]


def test_a_bare_loss_is_a_reading_with_no_step():
    first, second = series(read("loss=0.52\nloss=nan\n"))
    assert first == (None, 0.52)
    assert math.isnan(second[1])


def test_ticks_with_no_loss_are_progress():
    events = read("".join(f"tick {n} kimg {n * 50}.1 sec/tick 329.1\n" for n in range(4)))
    assert series(events, "kimg") == [(n, n * 50 + 0.1) for n in range(4)]


def test_a_slower_ranks_lines_are_dropped():
    order = [(0, 1), (0, 2), (0, 3), (1, 1), (1, 2), (0, 4)]
    events = read("".join(f"[rank{rank}]: step {step} loss 0.5\n" for rank, step in order))
    assert [step for step, _ in series(events)] == [1, 2, 3, 4]


def test_lines_beside_a_bar_share_its_steps():
    text = ""
    for epoch in (1, 2):
        for count in range(21):
            text += bar(count, 20, f"Epoch {epoch}")
            text += f"\nbatch {count} loss 0.5\n" * (count in (10, 20))
    assert [step for step, _ in series(read(text))] == [10, 20, 30, 40]


def test_unlabelled_bars_add_up_once_summaries_show_them_to_be_epochs():
    text = ""
    for epoch in (1, 2, 3):
        text += "".join(bar(n, 30) for n in range(31)) + "\n"
        text += "".join(bar(n, 5) for n in range(6)) + f"\nEpoch {epoch} loss 0.{9 - epoch}\n"
    events = read(text)
    assert attempt(events).step == 90
    assert len(series(events)) == 3


@pytest.mark.parametrize(
    "table",
    [
        "Step\tTraining Loss\n10\t0.9\n20\t0.8\n",
        "| step | loss | lr |\n|---|---|---|\n| 10 | 0.9 | 0.1 |\n| 20 | 0.8 | 0.1 |\n",
        "iter   loss   acc\n10   0.9   0.1\n20   0.8   0.2\n",
        "".join(
            f"{'-' * 20}\n| loss     | {loss}    |\n| step     | {step}     |\n{'-' * 20}\n"
            for step, loss in ((10, 0.9), (20, 0.8))
        ),
        "".join(
            f"{'-' * 40}\n| time/              |      |\n|    total_timesteps | {step}   |\n"
            f"| train/             |      |\n|    loss            | {loss}  |\n{'-' * 40}\n"
            for step, loss in ((10, 0.9), (20, 0.8))
        ),
    ],
)
def test_tables(table):
    assert series(read(table)) == [(10, 0.9), (20, 0.8)]


def test_epochs_that_start_again_are_another_launch():
    events = read("".join(f"Epoch {epoch} loss 0.{9 - epoch}\n" for epoch in (1, 2, 3, 1)))
    assert attempt(events).number == 2


def test_steps_rounded_to_thousands_go_on_by_the_stride():
    shown = [200, 400, 600, 800, "1K", "1K", "1K", "2K", "2K"]
    log = "".join(f"step:{step} smpl:6K ep:{n} loss:0.5{n}\n" for n, step in enumerate(shown, 1))
    assert [step for step, _ in series(read(log))] == list(range(200, 1801, 200))


def test_a_bracket_of_running_means_is_no_evaluation():
    line = "Epoch 1, batch 50, loss[loss=0.5, simple_loss=0.3], tot_loss[loss=0.7, simple_loss=0.4], lr: 0.1\n"
    expected = {"epoch": 1, "loss": 0.5, "simple_loss": 0.3, "learning_rate": 0.1}
    assert metrics(read(line)) == [expected]


def test_a_rank_before_the_epoch_is_no_counter():
    prefix = "2026-03-01 10:00:00,123 INFO [train.py:1063] (0/4) Epoch 1,"
    log = f"{prefix} batch 50, loss[loss=0.5]\n{prefix} validation: loss=0.7\n"
    assert series(read(log), "eval_loss") == [(50, 0.7)]


def test_a_message_that_rich_wrapped_is_one_line():
    log = "".join(
        f"{stamp:19} INFO     Epoch 1 | step {step}/120 | train loss     train.py:95\n"
        f"{'':29}0.{step} | grad norm 0.1234 | lr\n{'':29}1.00e-04 | aux loss 7.5\n"
        for stamp, step in [("[12/25/26 09:11:04]", 10), ("", 20), ("[12/25/26 09:11:05]", 30)]
    )
    events = read(log)
    assert set(series(events)) == {(10, 0.1), (20, 0.2), (30, 0.3)}
    assert set(series(events, "grad_norm")) == {(10, 0.1234), (20, 0.1234), (30, 0.1234)}
    assert series(events, "learning_rate") == [(10, 1e-4), (20, 1e-4), (30, 1e-4)]


def test_a_wrapped_loss_with_no_step_counts_once_and_its_source_line_is_no_metric():
    log = "".join(
        f"{'':19} INFO     Epoch {epoch} loss 0.{epoch} acc 0.5 learning   train.py:95\n"
        f"{'':29}rate 0.001\n"
        for epoch in (1, 2, 3)
    )
    readings = metrics(read(log))
    assert [reading["loss"] for reading in readings] == [0.1, 0.2, 0.3]
    assert not any(95 in reading.values() for reading in readings)


def test_json_counters_may_carry_their_size():
    log = "".join(
        f'json_stats: {{"epoch": "{epoch}/9", "iter": "{index}/50", "loss": 0.5}}\n'
        for epoch in (1, 2)
        for index in (20, 40)
    )
    assert [step for step, _ in series(read(log))] == [20, 40, 70, 90]
    assert attempt(read(log)).total_steps == 450


def test_json_keys_are_unescaped():
    [reading] = metrics(read(json.dumps({"step": 1, "loss": 0.5, "précision": 1, 'a"b': 2})))
    assert reading == {"loss": 0.5, "précision": 1, 'a"b': 2}


def test_ignites_bar_adds_up_its_epochs():
    log = "".join(
        "\r[1/30]   3%|▎          [00:00<?]" * (index == 1)
        + f"\rEpoch [{epoch}/2]: [{index}/30] {index * 100 // 30:3}%|█▎        , loss=0.{epoch}{index:02} [00:{index:02}<00:10]"
        for epoch in (1, 2)
        for index in range(1, 31)
    )
    assert series(read(log))[::29] == [(1, 0.101), (30, 0.13), (59, 0.229)]


def test_two_ranks_lines_that_share_one_are_read_apart():
    log = "Epoch [2/4], Step [30/50], Loss: 1.26Epoch [2/4], Step [30/50], Loss: 1.25\n\n"
    assert [sorted(r.metrics) for r in of_type(read(log), Batch)] == [["epoch", "loss"]]


def test_a_name_that_ends_like_the_lines_opening_is_no_second_line():
    assert series(read("Loss: 0.5, L1Loss: 0.3, step 7\n")) == [(7, 0.5)]


def test_every_rank_may_draw_a_quick_bar_for_each_epoch():
    log = "".join(
        bar(count, 50, f"Epoch {epoch}/2", f"loss=0.{epoch}{count}", seconds=count // 40)
        for epoch in (1, 2)
        for count in (0, 5, 0, 10, 5, 30, 50, 45, 50)
    )
    events = read(log + "\n")
    assert (attempt(events).number, attempt(events).step) == (1, 100)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("episode {} | mean reward (past 50): {}", "reward"),
        ("episode {}, mean return (50 games) = {}", "reward"),
        ("step {} | loss (mean of 50): {}", "loss"),
        ("loss (step {}): {}", "loss"),
        ("num of updates: {}\npolicy loss: {}", "loss"),
    ],
)
def test_words_between_a_name_and_its_number(line, name):
    readings = [(50, 7.5), (100, 6.25), (150, 6.5)]
    events = read("".join(line.format(*reading) + "\n" for reading in readings))
    assert series(events, name) == readings


def test_boxes_of_rollouts_keep_their_steps_and_rewards_between_those_of_evaluations():
    boxes = [
        {"ep_rew_mean": 1.5, "total_timesteps": 400, "loss": 0.9},
        {"ep_rew_mean": 2.5, "total_timesteps": 800, "loss": 0.8},
        {"mean_reward": 9.5, "total_timesteps": 900, "loss": 0.7},
        {"ep_rew_mean": 3.5, "total_timesteps": 1200},
    ]
    rows = ["".join(f"| {name:18} | {value:<8} |\n" for name, value in b.items()) for b in boxes]
    events = read("".join(each + "-" * 33 + "\n" for each in rows))
    assert series(events, "reward") == [(400, 1.5), (800, 2.5), (1200, 3.5)]


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("[Step 8_160]\nloss 0.9\n[Step 12_200]\nloss 0.8\n", "loss", [(8160, 0.9), (12200, 0.8)]),
        ("step 5 loss/image 0.9 loss/value 7.0\n", "loss", [(5, 0.9)]),
        ("[500] loss 0.9\n" * 2 + "[1000] loss 0.8\n" * 2, "loss", [(500, 0.9), (1000, 0.8)]),
        ("Epoch 1\nLosses {'ner': 0.9}\n", "loss", [(None, 0.9)]),
        ("1/9 epoch loss 0.9\n2/9 epoch loss 0.8\n", "epoch", [(None, 1), (None, 2)]),
        ("step 5 xent 0.9\nValidation perplexity: 7.5\n", "Validation perplexity", [(5, 7.5)]),
        ("loss: 2.0\ntr_loss_step 0.5\nloss: 3.0\ntr_loss_step 0.7\n", "eval_loss", []),
        ("episodic returns: 500\n" * 3, "reward", [(None, 500)] * 3),
        ("global_step=0\nglobal_step=900\nmean reward: 4.5\n", "reward", [(900, 4.5)]),
        (
            '{"step": 5, "loss": 0.9}\n{"step": 6, "train_loss": 2.0, "val_loss": 0.7}\n',
            "loss",
            [(5, 0.9)],
        ),
    ],
)
def test_curves_that_are_easily_misread(text, name, expected):
    assert series(read(text), name) == expected
