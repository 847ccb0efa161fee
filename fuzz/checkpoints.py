"""A checkpoint of each layout, with one file's content replaced, still gets a status."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from monitor.model.values import MAX_STEP
from monitor.sources.checkpoints.inspector import Inspector
from monitor.sources.checkpoints.layouts import layout_of
from tests.support.checkpoints import safetensors, torch_zip, trainer_files
from tests.support.logs import write_tree

IS_TEXT = True
_INDEX = b'{"weight_map": {"a": "model.safetensors", "b": "model-00001-of-00002.safetensors"}}'
_LAYOUTS = {
    "checkpoint-50": trainer_files(50) | {"model.safetensors.index.json": _INDEX},
    "checkpoint-best": trainer_files(50),
    "checkpoint-60": {"latest": b"global_step60", "model.safetensors": safetensors()},
    "iter_0000050": {
        "mp_rank_00/model_optim_rng.pt": torch_zip(),
        "../latest_checkpointed_iteration.txt": b"50",
    },
    "global_step50": {"mp_rank_00_model_states.pt": torch_zip(), "../latest": b"global_step50"},
    "step-50": {"__0_0.distcp": torch_zip(), ".metadata": b"\x80\x04."},
    "50": {"_CHECKPOINT_METADATA": b'{"commit_timestamp_nsecs": 17}'},
}
_PLACES = [(folder, name) for folder, files in _LAYOUTS.items() for name in files]


def seeds():
    return [bytes([n]) + _LAYOUTS[folder][name] for n, (folder, name) in enumerate(_PLACES)]


def check(data):
    folder, name = _PLACES[sum(data[:1]) % len(_PLACES)]
    with TemporaryDirectory() as job:
        path = write_tree(Path(job, folder), _LAYOUTS[folder] | {name: data[1:]})
        layout = layout_of(folder, os.listdir(path))
        checkpoint = Inspector(str(path), 300).inspect(layout, at_rest=True)
    assert 0 <= (checkpoint.step or 0) <= MAX_STEP
