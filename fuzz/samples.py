"""A few made-up lines of each format, to start from."""

from tests.support import logs, text_logs
from tests.support.text_logs import bar


def _steps(line):
    """Five lines, with 1 to 5 in place of each `#`."""
    return "".join(line.replace("#", str(step)) + "\n" for step in range(1, 6))


LOGS = (
    logs.trainer_log(8, 8, every=2, eval_every=4),
    logs.trainer_log(9, 20, first=5, every=3, buffer=2) + logs.TRACEBACK,
    "***** Running training *****\n  Num Epochs = 3\n  Total optimization steps = 40\n"
    "  Continuing training from global step 10\n"
    + _steps("{'loss': 1.#, 'learning_rate': 1e-0#, 'epoch': 0.#}")
    + "Saving model checkpoint to out/checkpoint-20\n",
    logs.megatron_log(1, 6) + "successfully saved checkpoint at iteration 6 to /ckpt\n"
    " validation loss at iteration 6 | lm loss value: 2.5E+00 | lm loss PPL: 1.2E+01 |\n",
    "".join(text_logs.megatron_line(step, skipped=step % 2) for step in range(1, 5)),
    "".join(logs.overflow_line(2**power) for power in range(6, 0, -1))
    + _steps("[2026-03-01 10:00:0#,000] [INFO] [Rank 0] step=#0, skipped=#, lr=[0.001], mom=[0.9]"),
    _steps("Gradient overflow.  Skipping step, loss scaler 0 reducing loss scale to #024.0"),
    _steps(
        "2026-03-01 10:00:0# | INFO | train_inner | epoch 001:    #0 / 90 loss=4.#, ups=1.5,"
        " num_updates=#0, lr=0.001, gnorm=0.5, loss_scale=8, train_wall=6, wall=#0"
    ),
    "max_iters = 50\n" + _steps("iter #0: loss 2.#, time 31.5ms, mfu 3.2%"),
    _steps(
        "03/01 10:00:0# - mmengine - INFO - Epoch(train) [2][#0/90]  lr: 1.0e-03  eta: 0:10:00"
        "  time: 0.5  loss: 1.#"
    ),
    _steps("Epoch: [1]  [#0/90]  eta: 0:01:10  lr: 0.001  loss: 3.# (3.9)  time: 0.41 (0.42)"),
    _steps("[step=#/50]\n    train/CrossEntropyLoss=3.#\n    optim/total_grad_norm=0.7"),
    _steps("Epoch #/5\n20/20 - 3s - 150ms/step - loss: 0.# - val_loss: 0.7"),
    "".join(
        bar(n, 3, f"Epoch {epoch}", f"loss=1.{n}, v_num=0") for epoch in (0, 1) for n in range(4)
    ),
    "epochs: 2\n" + "".join(bar(n, 9, f"1|{n}|Loss: 1.{n}") for n in range(1, 5)),
    "Step  Training Loss  Validation Loss\n" + _steps("#0    1.#00          1.900"),
    _steps('{"step": #, "loss": 1.#, "epoch": 0.#, "timestamp": 177000000#, "total_steps": 9}'),
    _steps("Mar  1 10:00:0# [rank0]: Epoch [#/5] Step [30/30] loss: 0.# lr: 0.01 (0.2 s/it)"),
    text_logs.traceback("torch.OutOfMemoryError: CUDA out of memory.", "[rank3]: ")
    + "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-03-01T10:00:00 DUE TO TIME LIMIT ***\n",
    _steps("2026-03-01T10:00:0#.000000000Z stdout F step # loss 1.#"),
)
TABLES = (
    "epoch,step,train_loss,val_loss\n" + _steps("0,#9,1.#,\n0,#9,,2.#"),
    "Wall time,Step,Value\n" + _steps("177000000#.5,#,1.#"),
    "step;loss;time\n" + _steps('#;"1,#";2026-03-01T10:00:0#'),
    "step\ttag\tvalue\n" + _steps("#\tloss\t1.#"),
)
DOCUMENTS = (
    logs.trainer_state(30, 30),
    '{"train_batch_size": 8, "fp16": {"enabled": true, "min_loss_scale": 1}, // a comment\n'
    ' "scheduler": {"type": "WarmupDecayLR", "params": {"total_num_steps": 90}},}',
    "base: &base {lr: 1e-4, steps: 90}\ntrainer:\n  <<: *base\n  max_steps: ${base.steps}\n"
    "learning_rate: 2e-5\nsave_steps: 0.25\nnum_train_epochs: 3\nwarmup_ratio: 0.1\nbf16: true\n",
    "[training]\nsteps = 90\n[optimizer]\nlr = 3e-4\n[checkpoint]\ninterval = 10\n",
    "```yaml\n1  max_steps: 90\n2  logging_steps: 5\n3  learning_rate: 1e-4\n```\n",
)
