"""Settings that a job prints as an indented tree."""

import json

import pytest

from monitor.formats.text import TextParser
from monitor.model.events import Configured
from tests.support.text_logs import of_type, read, series, settled

PLAN = {"max_steps": 900, "learning_rate": 0.002, "precision": "fp16"}
STEP = "step 10 loss 2.5\n"

DUMPS = {
    "YAML": "Running a recipe with resolved config:\n\nmax_steps: 900\ndtype: fp16\n"
    "files:\n- a.bin\nevaluation:\n  max_steps: 3\noptimizer:\n  lr: 2e-3  # peak\n",
    "NeMo": "    ****** Experiment configuration ******\n[NeMo I 2026-03-01 10:00:00 main:1]\n"
    "    trainer:\n      precision: 16\n      max_steps: 900\n    optim:\n      lr: 0.002\n",
    "JSON": "[2026-03-01 10:00:00,100] [INFO] [axolotl.cli:1] config:\n"
    + json.dumps({"data": {"lr": 7}, "fp16": True, "lr": 0.002, "max_steps": 900}, indent=2)
    + "\n",
    "OpenMMLab": "03/01 10:00:00 - mmengine - INFO - Config:\noptim_wrapper = dict(\n"
    "    optimizer=dict(lr=0.002, type='SGD'),\n    type='AmpOptimWrapper')\n"
    "train_cfg = dict(max_iters=900, val_interval=50)\n",
    "dotted": "arguments:\n  fp16 ...... True\n  lr ........ 0.002\n  train_iters .. 900\n",
    "TRL": "RLOOConfig(\nfp16=True,\nlearning_rate=0.002,\nmax_steps=900,\n)\n",
    "one line": "TrainConfig(seed=1, optimizer=OptimizerConfig(learning_rate=0.002), "
    "max_duration=900, global_train_batch_size=8, precision='amp_fp16')\n",
}


@pytest.mark.parametrize("dump", DUMPS.values(), ids=DUMPS)
def test_a_dump_gives_the_plan(dump):
    config = of_type(read(dump + STEP), Configured)[-1].config
    assert {name: getattr(config, name) for name in PLAN} == PLAN


@pytest.mark.parametrize("dump", DUMPS.values(), ids=DUMPS)
def test_a_dump_survives_a_restart_after_any_line(dump):
    events, saved = [], ""
    for line in (dump + STEP + STEP).splitlines(keepends=True):
        parser = TextParser(saved=saved)
        events += parser.feed(line.encode())
        saved = parser.dump()
    assert of_type(settled(events), Configured) == of_type(read(dump + STEP + STEP), Configured)


def test_readings_straight_below_a_heading_are_kept():
    assert series(read("Config:\nlr: 0.1\nstep: 1 loss: 2.5\nstep: 2 loss: 2.4\n")) == [
        (1, 2.5),
        (2, 2.4),
    ]


@pytest.mark.parametrize(
    "text",
    ["Model config:\n  dtype: float16\n  lr: 0.1\n", "Config:\n  dtype: float16\n  layers: 3\n"],
)
def test_a_models_settings_are_not_the_runs(text):
    assert not of_type(read(text + STEP), Configured)


def test_a_list_of_arguments_may_close_on_its_last_line():
    events = read("TrainConfig(\nlr=0.1,\nmax_steps=900)\nstep=1 loss=2.5\n")
    assert (of_type(events, Configured)[0].config.max_steps, series(events)) == (900, [(1, 2.5)])
