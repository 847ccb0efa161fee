"""Whether one file of a checkpoint is all there. This catches truncation, not bad weights."""

import os
import re
import struct

from monitor.sources.checkpoints.torch_save import was_interrupted
from monitor.sources.checkpoints.verdict import COMPLETE, UNSURE, Shape, Verdict
from monitor.sources.paths import opened

WEIGHT_SUFFIXES = (
    *(".bin", ".ckpt", ".distcp", ".h5", ".keras", ".msgpack", ".npz", ".pdparams", ".pt"),
    *(".pth", ".pth.tar", ".safetensors"),
)

_GLANCE_BYTES = 4096
_MAX_HEADER_BYTES = 100_000_000
_ZIP_START, _ZIP_END, _ZIP_ENTRY = b"PK\x03\x04", b"PK\x05\x06", b"PK\x01\x02"
_ZIP64_END = b"PK\x06\x06"
_ZIP_END_BYTES = 22
_ZIP_MAX_COMMENT_BYTES = 65_535
_MAX_ZIP_LIST_BYTES = 4 << 20
_LFS_POINTER = b"version https://git-lfs"
_DATA_END = re.compile(rb'"data_offsets"\s*:\s*\[\s*\d{1,20}\s*,\s*(\d{1,20})\s*\]')


def check(path: str) -> Verdict:
    """UNSURE for a file that cannot be checked, such as a bare pickle."""
    name = os.path.basename(path)
    try:
        with opened(path) as (descriptor, status):
            return _check(name, descriptor, status.st_size)
    except PermissionError:
        return UNSURE


def _check(name: str, descriptor: int, size: int) -> Verdict:
    start = os.pread(descriptor, len(_LFS_POINTER), 0)
    if not start:
        # A rank that has nothing to save leaves an empty piece.
        return UNSURE if name.endswith(".distcp") else Verdict(Shape.CUT, f"{name} is empty")
    if start == _LFS_POINTER or name.endswith(".distcp"):
        return UNSURE
    if name.endswith(".safetensors"):
        whole = _is_whole_safetensors(descriptor, start, size)
    elif _ZIP_START.startswith(start[:4]):
        whole = _is_whole_zip(descriptor, size)
    elif name.endswith(".json") and start.startswith(b"{"):
        whole = _is_whole_json(descriptor, start, size)
    elif len(start) == len(_LFS_POINTER) and not any(start) and not name.endswith(".bin"):
        return Verdict(Shape.CUT, f"{name} begins with NUL bytes")
    else:
        return UNSURE
    return COMPLETE if whole else Verdict(Shape.CUT, f"{name} is cut off at {size:,} bytes")


def _is_whole_safetensors(descriptor: int, start: bytes, size: int) -> bool:
    header_end = 8 + int.from_bytes(start[:8], "little")
    if header_end > min(size, _MAX_HEADER_BYTES) or start[8:9] != b"{":
        return False
    # Writers list tensors in the order of their data, so the header's last page is usually enough.
    for end in range(header_end, 8, -_GLANCE_BYTES // 2):
        page = _before(descriptor, end, _GLANCE_BYTES)
        data_end = max(map(int, _DATA_END.findall(page)), default=0)
        if header_end + data_end > size:
            return False
        if header_end + data_end == size:
            return True
    return True


def _is_whole_zip(descriptor: int, size: int) -> bool:
    for reach in (_GLANCE_BYTES, _ZIP_END_BYTES + _ZIP_MAX_COMMENT_BYTES):
        tail = _before(descriptor, size, reach)
        end = tail.rfind(_ZIP_END)
        if 0 <= end <= len(tail) - _ZIP_END_BYTES:
            break
    else:
        return False
    length, offset = struct.unpack_from("<II", tail, end + 12)
    if (wide := tail.rfind(_ZIP64_END, max(0, end - 76), end)) == end - 76 >= 0:
        length, offset = struct.unpack_from("<QQ", tail, wide + 40)
    if offset + length > size or os.pread(descriptor, 4, offset) != _ZIP_ENTRY:
        return False
    return length > _MAX_ZIP_LIST_BYTES or not was_interrupted(descriptor)


def _is_whole_json(descriptor: int, start: bytes, size: int) -> bool:
    tail = _before(descriptor, size, 64).rstrip()
    indented = start[1:].lstrip(b"\r").startswith(b"\n")
    return tail.endswith(b"\n}" if indented else b"}")


def _before(descriptor: int, end: int, count: int) -> bytes:
    return os.pread(descriptor, min(count, end), max(0, end - count))
