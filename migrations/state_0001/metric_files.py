"""Where the reading of a table or of a TensorBoard event file stood."""

import base64
import json
import re
import struct
from typing import Any

import google_crc32c

_Json = dict[str, Any]
_COMMON_NAMES = ("loss", "eval_loss", "learning_rate", "grad_norm", "loss_scale", "epoch")


def convert(kind: str, old: str) -> str | None:
    """None for a file that was read as lines of text."""
    if kind == "events":
        return json.dumps(_event_file(json.loads(old)))
    front, _, inner = old.partition("\n")
    if json.loads(front)["is_table"]:
        return f"{front}\n{json.dumps(_table(json.loads(inner)))}"
    return None


def _table(old: _Json) -> _Json:
    """The first release added Lightning's lag of one step itself, as an offset."""
    offset, columns = old.get("step_offset"), old.get("columns", {})
    if offset is None:
        return old
    if offset == 1 and (columns.get("surely_lightning") or columns.get("maybe_lightning")):
        return old | {"unit": "step_from_zero"}
    return old | {"unit": "step_or_batch" if "epoch" in columns["metrics"].values() else "step"}


def _event_file(old: _Json) -> _Json:
    series, lag = old.get("series", {}), old.get("step_lag")
    names = series.get("names", {})
    state = old | {
        "unit": {None: None, 0: "step", 1: "step_from_zero"}[lag],
        "has_runtime": old.get("timed_step") is not None,
        "holders": {name: key for key, name in names.items() if name in _COMMON_NAMES},
        "step": series.get("loss_step", lag or 0) - (lag or 0) if old.get("has_steps") else None,
    }
    # Scalars that were waiting for their names are read again, ahead of the unfinished record.
    framing = old.get("framing", {})
    if (held := series.get("held")) and not framing.get("to_skip"):
        records = b"".join(_record(*scalar, lag=lag or 0) for scalar in held)
        tail = records + base64.b64decode(framing.get("tail", ""))
        state["framing"] = framing | {"tail": base64.b64encode(tail).decode()}
    return state


def _record(
    key: str,
    value: float,
    step: int | None,
    at: float | None,
    epoch: int | None = None,
    *,
    lag: int,
) -> bytes:
    tag = re.sub(r"^eval_(?=epoch_)", "", key).encode()
    summary = _field(1, _field(1, tag) + b"\x15" + struct.pack("<f", value))
    count = (epoch or 0) if step is None else step - lag
    event = b"\x09" + struct.pack("<d", at or 0) + b"\x10" + _varint(count) + _field(5, summary)
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def _field(number: int, data: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
