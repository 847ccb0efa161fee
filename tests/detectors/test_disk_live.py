"""`disk_low` through the daemon, against the real free space of a real file system."""

import json
import shutil

import pytest

from tests.support.checkpoints import save, trainer_files
from tests.support.daemon import Daemon


def write_sparse_weights(path, size):
    """Whole by its header, and as large as we like, while it takes up no space."""
    tensor = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
    header = json.dumps({"weight": tensor}).encode()
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(2**22)
        if path.stat().st_blocks * 512 >= 2**22:
            pytest.skip("this file system has no sparse files")
        try:
            file.truncate(file.tell() + size)
        except OSError:
            pytest.skip("this file system holds no sparse file that large")


def test_a_checkpoint_larger_than_the_free_space_warns(tmp_path):
    job = tmp_path / "job"
    checkpoint = job / "checkpoint-20"
    save(checkpoint, trainer_files(20))
    write_sparse_weights(checkpoint / "model.safetensors", 2 * shutil.disk_usage(job).free)
    lines = (f"step {step}/100 | loss {3 - step / 50}\n" for step in range(1, 26))
    (job / "train.log").write_text("".join(lines))
    with Daemon("watch", job, state=tmp_path / "state") as daemon:
        alert = daemon.wait_for_alert("disk_low")
    assert alert["severity"] == "warning"
    assert alert["advice"].endswith("The last good checkpoint is checkpoint-20.")
