import json
import random
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.formats import HEAD_BYTES, Unrecognised, sniff
from monitor.formats.patterns import UserPattern
from monitor.model.files import FileKind
from tests.support import event_files


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


STEPS = "".join(f"step {n} | loss {3 - n / 50:.3f}\n" for n in range(30))
CHATTER = "".join(f"{word * 3} {n}\n" for word in "abcdfghijklmnop" for n in range(20))
SOURCE = "import torch\n\ndef train():\n    loss = 0.0\n    print('step 1 loss 2.5')\n    return\n"
SETTINGS = {"max_steps": 100, "learning_rate": 0.1}
YAML = "max_steps: 100\nlearning_rate: 0.1\n"

LOGS = {
    "steps": STEPS,
    "one dict": "{'loss': 1.9, 'epoch': 0.1}\n",
    "a bar": "\r  1%|          | 1/100 [00:01<01:39,  1.00s/it]",
    "only starting": "[2026-03-01 10:00:00] [INFO] loading\n[2026-03-01 10:00:01] [INFO] ready\n",
    "only a crash": "Traceback (most recent call last):\n  File \"a.py\"\nKeyError: 'x'\n",
    "json dump first": json.dumps(SETTINGS, indent=2) + "\n" + STEPS,
    "one-line json first": json.dumps(SETTINGS) + "\n" + STEPS,
    "yaml dump first": YAML + STEPS,
    "yaml all through": YAML + "step: 1, loss: 2.5\nstep: 2, loss: 2.4\n",
    "a key a line": YAML + "step: 1\nloss: 2.5\nstep: 2\nloss: 2.4\n",
    "a named loss a line": "epoch: 1\ntrain_loss: 2.5\nepoch: 2\ntrain_loss: 2.4\n",
    "columns": "epoch train_loss val_loss\n" + "".join(f"{n} 2.5 2.6\n" for n in range(200)),
    "yaml, then an error": YAML + "RuntimeError: CUDA out of memory\n",
    "its own source first": SOURCE + STEPS,
    "docker": json_lines(*({"log": f"{n}\n", "stream": "stdout", "time": "x"} for n in range(3))),
    "after a hole": "\0" * 5000 + STEPS,
    "another language": "".join(f"Schritt {n} | Fehler {9 / n:.3f}\n" for n in range(1, 9)),
    "columns with no loss": "# step  rmse_val  rmse_trn\n  0  2.5  2.6\n 10  2.4  2.5\n",
    "columns by global step": "global_step  cost\n" + "".join(f"{n}  2.5\n" for n in range(9)),
    "boxes": "".join(f"|  ep_rew | {n}.5 |\n|  iterations | {n} |\n--------\n" for n in range(9)),
    "only a counter": "".join(f"step {n}/900\n" for n in range(9)),
    "seldom a loss": "".join(f"took {n}s\n" * 70 + f"step {n} loss 2.5\n" for n in range(3)),
    "amid chatter": CHATTER + STEPS + CHATTER,
    "a crash in a return": "Traceback (most recent call last):\n    return f()\nKeyError: 'x'\n",
    "fenced": f"```\n{STEPS[:60]}```\n",
    "commas": "Epoch 1, loss 0.5, lr 0.1\nEpoch 2, loss 0.4, lr 0.1\n",
}
READ = {
    **{name: (text.encode(), FileKind.LOG) for name, text in LOGS.items()},
    "utf-16": (STEPS.encode("utf-16"), FileKind.LOG),
    "latin-1": (f"café\n{STEPS}".encode("latin-1"), FileKind.LOG),
    "metrics": (json_lines({"env": "x"}, {"step": 1, "loss": 2.5}).encode(), FileKind.METRICS),
    "one record": (json_lines({"epoch": 0, "lr": 1, "loss": 2.5}).encode(), FileKind.METRICS),
    "unknown names": (b"iter,l_pix\n1,2.5\n", FileKind.TABLE),
    "table": (b"step,loss\n1,2.5\n", FileKind.TABLE),
    "events": (event_files.VERSION, FileKind.EVENTS),
    "a decimal in a name": (b"epoch,box_loss,mAP_0.5:0.95,mAP_0.5\n0,2.5,0,0\n", FileKind.TABLE),
    "one-line config": (b'{"valid_epoch": 1, "max_epochs": 4, "lr": 0.1}', FileKind.DOCUMENT),
    "state": (b'{\n "epoch": 1.0,\n "log_history": [\n  {\n   "loss": 1.', FileKind.DOCUMENT),
    "config": (YAML.encode(), FileKind.DOCUMENT),
}
NEVER_READ = {
    "model.safetensors": struct.pack("<Q", 8) + b'{"a": 1}' + bytes(50),
    "optimizer.pt": b"PK\x03\x04" + STEPS.encode(),
    "tokens.bin": struct.pack("<500H", *range(300, 800)),
    "noise.log": random.Random(0).randbytes(2000),
    "train.tfrecord": event_files.record(b"\x0a\x05hello"),
    "train.jsonl": json_lines(*[{"text": STEPS, "id": 1}] * 3),
    "scored.jsonl": json_lines(*[{"prompt": "Hi", "step": 1, "loss": 0.5}] * 3),
    "train.json": json.dumps([{"instruction": "Say loss: 0.5"}] * 5000, indent=1),
    "payments.csv": "step,type,amount\n1,TRANSFER,9839.64\n1,PAYMENT,1864.28\n",
    "scores.txt": "".join(f"img_{n}.jpg 0.{n + 100}\n" for n in range(50)),
    "sweep.csv": "epochs,lr,rmse\n30,0.1,0.9\n5,0.1,0.8\n30,0.2,0.7\n5,0.2,0.6\n",
    "grid.csv": "epoch,aux_loss,lr\n" + "3,True,0.1\n" * 9,
    "boxes.txt": "".join(f"{n} 0.{900 - n} 38.6 281.2\n" for n in range(200)),
    "result.json": '{"epoch": 3, "lr": 1e-5, "loss": 0.6}',
    "weather.csv": "date,temp\n2010-01-02 00:00:00,4.5\n2010-01-02 01:00:00,4.0\n",
    "claims.csv": "id,state,age,loss\n1,TX,30,2213.18\n2,CA,41,1283.6\n",
    "corpus.txt": "It was a loss of 2.5 million, a step too far.\nAnd so it went on.\n" * 50,
    "tokenizer.json": '{"version": "1.0", "model": {"vocab": {"lr": 5, "epochs": 6}}}',
    "merges.txt": "#version: 0.2\nl oss\n",
    "config.json": '{"architectures": ["Net"], "aux_loss_coef": 0.01}',
    "all_results.json": '{"epoch": 3.0, "train_loss": 0.6, "train_runtime": 12.5}',
    "train.py": SOURCE,
    "train": SOURCE,
    "launch": "#!/bin/bash\npython train.py --loss 0.5 lr=1 epochs=3\n",
    "README.md": f"# Results\n\n```\n{STEPS}```\n",
    "a.ipynb": json.dumps({"cells": [{"outputs": STEPS.splitlines()}]}, indent=1),
    "wandb/run-1/logs/debug.log": "",
    "debug.log": "2026-03-01 10:00:00,1 INFO MainThread:1 [wandb_setup.py:_flush():76] SDK\n",
    "debug-internal.log": '{"time":"2026","level":"INFO","msg":"started"}\n',
    "wandb-summary.json": '{"loss": 0.5, "_step": 9}',
}


@pytest.mark.parametrize("content", READ)
@pytest.mark.parametrize("name", ["notes.txt", "run_7"])
def test_content_decides_whatever_the_name(content, name):
    data, kind = READ[content]
    assert sniff(name, data, whole=True) is kind


@pytest.mark.parametrize(
    "line",
    [
        "0: Шаг = @, Ошибка = 0.6@",
        "{'it': @, 'G_GAN': 0.6@}",
        "批次：@ / 900，损失值：0.6@",
        '{"ep": 1, "i": @, "ce": 0.6@}',
    ],
)
def test_a_counter_beside_a_number_shows_a_log_however_it_is_punctuated(line):
    text = "".join(line.replace("@", str(n)) + "\n" for n in range(9))
    verdict = sniff("output.txt", text.encode(), whole=True)
    assert verdict in (FileKind.LOG, FileKind.METRICS)


@pytest.mark.parametrize("loss", ["loss", "g_loss", "mse"])
def test_a_short_counter_makes_metrics_of_a_loss_but_not_of_a_data_sets_column(loss):
    def verdict(**fields):
        text = json_lines(*({"idx": n, loss: 0.5 + n, **fields} for n in range(9)))
        return sniff("rows.jsonl", text.encode(), whole=True)

    assert verdict() is FileKind.METRICS
    assert not isinstance(verdict(age=30, premium=100.5, years=4), FileKind)


@pytest.mark.parametrize("name", ["run.json", "run.yaml", "run.csv", "run.md", "run.bin"])
def test_a_misleading_name_does_not_hide_a_log(name):
    assert sniff(name, STEPS.encode(), whole=True) is FileKind.LOG


@pytest.mark.parametrize("name", NEVER_READ)
def test_what_is_no_log_is_never_read(name):
    content = NEVER_READ[name]
    data = content if isinstance(content, bytes) else content.encode()
    assert isinstance(sniff(name, data[:HEAD_BYTES], whole=True), Unrecognised)


@pytest.mark.parametrize(
    "name",
    [
        "train.log",
        "slurm-1.out",
        "job.e42",
        "log_rank0.txt",
        "log.txt.rank1",
        "stdout",
        "workerlog.0",
    ],
)
def test_an_empty_file_named_like_a_log_is_one(name):
    assert sniff(name, b"", whole=False) is FileKind.LOG


@pytest.mark.parametrize("name", ["a.txt", "metrics.csv", "trainer_log.jsonl", "a.tfevents.1"])
def test_any_other_empty_file_waits(name):
    assert sniff(name, b"", whole=False) is None


@pytest.mark.parametrize("content", READ)
def test_the_first_bytes_of_a_live_file_never_give_another_verdict(content):
    data, kind = READ[content]
    sizes = [*range(50), *range(50, min(len(data), 300), 11)]
    verdicts = {sniff("run_7", data[:size], whole=False) for size in sizes}
    assert verdicts <= {None, kind}


def test_a_trainers_own_source_opens_a_log_in_a_folder_of_logs():
    assert sniff("logs/7c1f.txt", SOURCE.encode(), whole=False) is FileKind.LOG


def test_a_record_longer_than_the_sample_is_known_by_its_numbers():
    record = json_lines({f"layer_{n}": n / 7 for n in range(5000)} | {"step": 1})
    assert sniff("run.jsonl", record.encode()[:HEAD_BYTES], whole=False) is FileKind.METRICS


def test_a_broken_config_is_still_one_so_that_its_error_is_told():
    assert sniff("a.yaml", b"lr: 1\n  x: 2\n", whole=True) is FileKind.DOCUMENT


def test_a_users_pattern_makes_a_log_of_what_it_matches():
    patterns = [UserPattern(regex=r"Zug (?P<step>\d+) Wert (?P<loss>\S+)")]
    assert isinstance(sniff("lauf", b"Zug 1 Wert 2\n", whole=True), Unrecognised)
    assert sniff("lauf", b"Zug 1 Wert 2\n", whole=True, patterns=patterns) is FileKind.LOG


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.binary(max_size=40) | st.text('{}[]",:=|\n los1.-#', max_size=40).map(str.encode))
def test_a_whole_file_always_gets_a_verdict(data):
    assert sniff("file", data, whole=True) is not None


@pytest.mark.parametrize(
    "line",
    [
        "adam_beta1=0.9,",
        "    (conv1): Conv2d(256, 64, kernel_size=(1, 1), bias=False)",
        "backbone.layers.3.attn.qkv torch.Size([768, 768])",
        "Unfreezing backbone.layers.3.attn.qkv.weight",
    ],
)
def test_a_log_may_open_with_a_long_print_of_its_arguments_or_model(line):
    head = f"Starting\n{f'{line}{chr(10)}' * 5000}".encode()[:HEAD_BYTES]
    assert sniff("/runs/exp3.txt", head, whole=False) is FileKind.LOG
