"""Looks for NaNs in a bounded sample of a safetensors file. Nothing is unpickled.

A NaN gradient reaches nearly every weight in one step, so a little of many tensors is enough.
Infinities do not count, since attention masks hold them on purpose.
"""

import math
import os
import struct
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from monitor.sources.paths import opened

MAX_FILES = 8
_MAX_HEADER_BYTES = 4 * 2**20
_MAX_TENSORS = 128
_BYTES_A_TENSOR = 3072
# The values are the `struct` code and the width. A bfloat16 is the upper half of a float32.
_FLOATS = {"F64": ("d", 8), "F32": ("f", 4), "F16": ("e", 2), "BF16": ("f", 2)}
_T = TypeVar("_T")


class _Tensor(msgspec.Struct):
    """The header's `__metadata__` is read as one too, with no data."""

    dtype: str = ""
    data_offsets: tuple[int, int] = (0, 0)


def spread(items: Sequence[_T], most: int) -> Sequence[_T]:
    """No more than that many, evenly spaced."""
    return items[:: max(math.ceil(len(items) / most), 1)]


def tensor_with_nan(path: str) -> str | None:
    """None too if the file cannot be read, which is for others to report."""
    try:
        with opened(path) as (descriptor, status):
            return _search(descriptor, status.st_size)
    except (PermissionError, msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def _search(descriptor: int, size: int) -> str | None:
    length = int.from_bytes(os.pread(descriptor, 8, 0), "little")
    if length > _MAX_HEADER_BYTES:
        return None
    header = msgspec.json.decode(os.pread(descriptor, length, 8), type=dict[str, _Tensor])
    floats = [(name, tensor) for name, tensor in header.items() if tensor.dtype in _FLOATS]
    for name, tensor in spread(floats, _MAX_TENSORS):
        (start, end), (_, width) = tensor.data_offsets, _FLOATS[tensor.dtype]
        if 0 <= start < end <= size:
            count = min(end - start, _BYTES_A_TENSOR)
            middle = start + (end - start - count) // 2 // width * width
            if _holds_nan(os.pread(descriptor, count, 8 + length + middle), tensor.dtype):
                return name
    return None


def _holds_nan(data: bytes, dtype: str) -> bool:
    code, width = _FLOATS[dtype]
    count = len(data) // width
    if dtype == "BF16":
        wide = bytearray(4 * count)
        wide[2::4], wide[3::4] = data[: 2 * count : 2], data[1::2]
        data = bytes(wide)
    values = struct.unpack_from(f"<{count}{code}", data)
    return math.isnan(sum(values)) and any(map(math.isnan, values))
