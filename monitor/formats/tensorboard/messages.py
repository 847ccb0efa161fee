"""The few protobuf fields of a TensorBoard event that hold scalars, text and restarts."""

import math
import re
import struct
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache

from monitor.model.values import MAX_STEP

RESTART, MALFORMED = "<restart>", "<malformed>"
"""These stand as the tags of a new session's marker, and of an event that makes no sense."""

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_WALL_TIME, _STEP, _SUMMARY, _SESSION_LOG = 1, 2, 5, 7
_TAG, _SIMPLE_VALUE, _TENSOR, _METADATA = 1, 2, 8, 9
_DTYPE, _SHAPE, _CONTENT, _STRING_VAL = 1, 2, 4, 8
_SESSION_START = (1, 1)
_STRING, _BFLOAT16 = 7, 14
# For each dtype, how it is packed and the field that holds it when `tensor_content` does not.
_NUMERIC = {1: ("<f", 5), 2: ("<d", 6), 3: ("<i", 7), 9: ("<q", 10), 14: ("<f", 13), 19: ("<e", 13)}
_EVENTS_AT_ONCE = 128
_VARINT_FIELDS = (7, 10, 13)
# Nearly every event is a time, a step and one short tag with its float, which this takes at once.
_ONE_SCALAR = re.compile(
    rb"\x09(.{8})(?:\x10([\x80-\xff]{0,6}[\0-\x7f]))?\x2a.\x0a.\x0a.([ -~]++)\x15(.{4})", re.DOTALL
)

Value = tuple[float | None, int, str, float | str]
"""A time, a step, a tag and what was logged under it."""


def read_values(payloads: list[bytes]) -> Iterator[Value]:
    for start in range(0, len(payloads), _EVENTS_AT_ONCE):
        some = payloads[start : start + _EVENTS_AT_ONCE]
        scalars = [found.groups() for found in map(_ONE_SCALAR.fullmatch, some) if found]
        if len(scalars) == len(some):
            times, steps, tags, packed = zip(*scalars, strict=True)
            seconds = struct.unpack(f"<{len(some)}d", b"".join(times))
            columns = map(_time, seconds), map(_step, steps), map(bytes.decode, tags)
            yield from zip(*columns, _shortest(b"".join(packed)), strict=True)
            continue
        for payload in some:
            try:
                yield from _read_event(payload)
            except (ValueError, IndexError, struct.error):
                yield None, 0, MALFORMED, ""


def _read_event(payload: bytes) -> list[Value]:
    at, step, tagged = None, 0, list[tuple[str, float | str]]()
    for number, value in _fields(payload):
        if isinstance(value, int):
            # A negative step, as some log before training, reads as a huge one.
            step = value if number == _STEP and value < MAX_STEP else step
        elif number == _WALL_TIME:
            at = _time(*struct.unpack("<d", value))
        elif number == _SUMMARY:
            entries = (entry for _, entry in _fields(value) if isinstance(entry, bytes))
            tagged += filter(None, map(_read_value, entries))
        elif number == _SESSION_LOG and _SESSION_START in _fields(value):
            tagged.append((RESTART, ""))
    return [(at, step, *each) for each in tagged]


def _time(seconds: float) -> float | None:
    return seconds if 0 < seconds < math.inf else None


@lru_cache(maxsize=16)
def _step(varint: bytes | None) -> int:
    return _varint(varint, 0)[0] if varint else 0


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("endless varint")


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        wire_type = key & 7
        if wire_type in (_VARINT, _BYTES):
            size, at = _varint(data, at)
            if wire_type == _VARINT:
                yield key >> 3, size
                continue
        elif wire_type in (_FIXED32, _FIXED64):
            size = 4 if wire_type == _FIXED32 else 8
        else:
            raise ValueError("unknown wire type")
        if at + size > len(data):
            raise ValueError("field runs past its message")
        yield key >> 3, data[at : at + size]
        at += size


def _read_value(entry: bytes) -> tuple[str, float | str] | None:
    fields = dict(_fields(entry))
    tag, simple, tensor = fields.get(_TAG), fields.get(_SIMPLE_VALUE), fields.get(_TENSOR)
    value: float | str | None = None
    if isinstance(simple, bytes):
        value = _shortest(simple)[0]
    elif isinstance(tensor, bytes):
        value = _read_tensor(dict(_fields(tensor)))
    if tag == b"_hparams_/experiment":
        value = str(fields.get(_METADATA))
    if not isinstance(tag, bytes) or value is None:
        return None
    return tag.decode(errors="replace"), value


def _shortest(packed: bytes) -> Sequence[float]:
    """Gives 32-bit floats as they were logged: 1.7213 rather than 1.7213000059127808."""
    exact = struct.unpack(f"<{len(packed) // 4}f", packed)
    short = list(map(float, ("%.7g " * len(exact) % exact).split()))
    return [
        s if back == e else e for s, back, e in zip(short, array("f", short), exact, strict=True)
    ]


def _read_tensor(tensor: dict[int, int | bytes]) -> float | str | None:
    dtype = tensor.get(_DTYPE)
    if dtype == _STRING:
        text = tensor.get(_STRING_VAL)
        return text.decode(errors="replace") if isinstance(text, bytes) else None
    if not isinstance(dtype, int) or dtype not in _NUMERIC or not _is_single(tensor.get(_SHAPE)):
        return None
    layout, field = _NUMERIC[dtype]
    size = 2 if dtype == _BFLOAT16 else struct.calcsize(layout)
    packed = tensor.get(_CONTENT)
    if not packed:
        packed = tensor.get(field, 0)
        if field in _VARINT_FIELDS and isinstance(packed, bytes):
            packed = _varint(packed, 0)[0]
    if isinstance(packed, int):
        packed = (packed % 256**size).to_bytes(size, "little")
    if len(packed) != size:
        return None
    if layout == "<f":
        return _shortest(packed.rjust(4, b"\0"))[0]  # A bfloat16 is the top half of a float.
    return float(struct.unpack(layout, packed)[0])


def _is_single(shape: int | bytes | None) -> bool:
    dimensions = _fields(shape) if isinstance(shape, bytes) else ()
    return all(isinstance(dim, bytes) and dict(_fields(dim)).get(1) == 1 for _, dim in dimensions)
