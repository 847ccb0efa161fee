"""`disk_low` through the daemon, against the real free space of a real file system."""

import json
import shutil
import subprocess
from itertools import count

import pytest

from tests.support.checkpoints import safetensors, save, trainer_files
from tests.support.daemon import Daemon, eventually


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, check=False).returncode:
        pytest.skip("this machine does not let us mount a tmpfs")
    yield folder
    subprocess.run(["umount", folder], check=True)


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


def test_a_nearly_full_small_disk_warns_until_there_is_room(small_disk, tmp_path):
    weights, filler, steps = safetensors(7000), small_disk / "data.bin", count(21)

    def alerts_after_a_step():
        with (small_disk / "train.log").open("a") as log:
            log.write(f"step {next(steps)}/90000 | loss 1.5\n")
        return [(a["kind"], a["state"]) for run in daemon.runs() for a in run["alerts"]]

    save(small_disk / "checkpoint-20", trainer_files(20) | {"model.safetensors": weights})
    filler.write_bytes(bytes(shutil.disk_usage(small_disk).free - len(weights) // 2))
    (small_disk / "train.log").write_text("step 20/90000 | loss 1.5\n")
    with Daemon("watch", small_disk, state=tmp_path / "state") as daemon:
        eventually(lambda: ("disk_low", "firing") in alerts_after_a_step())
        filler.unlink()
        eventually(lambda: ("disk_low", "resolved") in alerts_after_a_step())
