"""Small files with the structure of real weights, and the folders that trainers make of them."""

import io
import json
import zipfile

from tests.support.following import write


def safetensors(tensors=3):
    header = {
        f"layer.{n}.weight": {"dtype": "F32", "shape": [16], "data_offsets": [n * 64, n * 64 + 64]}
        for n in range(tensors)
    }
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + b"\x01" * 64 * tensors


def torch_zip():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02}.")
        archive.writestr("archive/data/0", b"\x01" * 500)
    return buffer.getvalue()


def trainer_files(step):
    """In the order that the Trainer writes them."""
    state = {"global_step": step, "log_history": [{"loss": 1.5, "step": step}], "max_steps": 900}
    return {
        "config.json": b"{}",
        "model.safetensors": safetensors(),
        "training_args.bin": torch_zip(),
        "optimizer.pt": torch_zip(),
        "scheduler.pt": torch_zip(),
        "rng_state.pth": torch_zip(),
        "trainer_state.json": json.dumps(state, indent=2).encode() + b"\n",
    }


def save(folder, files):
    """A file whose bytes are None is left out."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        if data is not None:
            write(folder / name, data)
    return folder
