import json
import math
import struct

import pytest

from monitor.sources.checkpoints.weights import tensor_with_nan
from tests.support.checkpoints import save, trainer_files
from tests.support.scanning import scanned

CODES = {"F64": "d", "F32": "f", "F16": "e"}


def packed(dtype, values):
    if dtype == "BF16":
        return b"".join(struct.pack("<f", value)[2:] for value in values)
    return struct.pack(f"<{len(values)}{CODES.get(dtype, 'f')}", *values)


def weights(dtype, **tensors):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in tensors.items():
        start, data = len(data), data + packed(dtype, values)
        header[name] = {"dtype": dtype, "shape": [len(values)], "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.mark.parametrize("dtype", ["F64", "F32", "F16", "BF16"])
def test_a_nan_is_found_and_a_mask_of_infinities_is_none(tmp_path, dtype):
    path, mask = tmp_path / "model.safetensors", [-math.inf, math.inf, 0.5] * 3
    path.write_bytes(weights(dtype, mask=mask, empty=[]))
    assert tensor_with_nan(str(path)) is None
    path.write_bytes(weights(dtype, mask=mask, head=[math.nan] * 5001))
    assert tensor_with_nan(str(path)) == "head"


@pytest.mark.parametrize(
    "data",
    [b"", b"\xff" * 64, b"\x02" + bytes(7) + b"[]", weights("I32", ids=[math.nan] * 4)],
    ids=["empty", "huge header", "not a table", "integers"],
)
def test_what_is_no_float_tensor_holds_no_nan(tmp_path, data):
    (tmp_path / "x").write_bytes(data)
    assert tensor_with_nan(str(tmp_path / "x")) is None


def test_nan_weights_under_a_healthy_log_alert_and_are_not_offered(tmp_path):
    for step, value in ((20, 0.5), (40, math.nan)):
        model = {"model.safetensors": weights("BF16", head=[value] * 64)}
        save(tmp_path / f"checkpoint-{step}", trainer_files(step) | model)
    lines = (f"step {step}/900 | loss {3 - step / 50}\n" for step in range(1, 46))
    (tmp_path / "train.log").write_text("".join(lines))
    (run,) = scanned(tmp_path)
    assert [(alert["kind"], alert["step"]) for alert in run["alerts"]] == [("nan", 40)]
    assert run["last_good_checkpoint"] == "checkpoint-20"
    assert [(each["status"], each["spoiled"]) for each in run["checkpoints"]] == [
        ("whole", False),
        ("whole", True),
    ]
    assert run["checkpoints"][1]["problem"] == "head in model.safetensors holds NaN"
