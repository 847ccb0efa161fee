"""The few protobuf fields of a TensorBoard event that hold scalars, text and restarts."""

import struct
from collections.abc import Iterator

from msgspec import Struct

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_WALL_TIME, _STEP, _SUMMARY, _SESSION_LOG = 1, 2, 5, 7
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_DTYPE, _SHAPE, _CONTENT, _STRING_VAL = 1, 2, 4, 8
_SESSION_START = (1, 1)
_STRING, _BFLOAT16 = 7, 14
# For each dtype, how it is packed and the field that holds it when `tensor_content` does not.
_NUMERIC = {1: ("<f", 5), 2: ("<d", 6), 3: ("<i", 7), 9: ("<q", 10), 14: ("<f", 13), 19: ("<e", 13)}
_VARINT_FIELDS = (7, 10, 13)
_FLOAT32 = struct.Struct("<f")


class Message(Struct, gc=False):
    wall_time: float | None = None
    step: int = 0
    restart: bool = False
    values: list[tuple[str, float | str]] = []


def read_event(payload: bytes) -> Message:
    """Raises ValueError if it is malformed."""
    event = Message()
    try:
        for number, value in _fields(payload):
            if isinstance(value, int):
                event.step = value if number == _STEP else event.step
            elif number == _WALL_TIME:
                (event.wall_time,) = struct.unpack("<d", value)
            elif number == _SUMMARY:
                for _, entry in _fields(value):
                    if isinstance(entry, bytes) and (tagged := _read_value(entry)):
                        event.values.append(tagged)
            elif number == _SESSION_LOG:
                event.restart = _SESSION_START in _fields(value)
    except (IndexError, struct.error) as error:
        raise ValueError("malformed event") from error
    return event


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
        key, at = (data[at], at + 1) if data[at] < 0x80 else _varint(data, at)
        wire_type = key & 7
        if wire_type in (_VARINT, _BYTES):
            size, at = (data[at], at + 1) if data[at] < 0x80 else _varint(data, at)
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
        value = _shortest(simple)
    elif isinstance(tensor, bytes):
        value = _read_tensor(dict(_fields(tensor)))
    if not isinstance(tag, bytes) or value is None:
        return None
    return tag.decode(errors="replace"), value


def _shortest(packed: bytes) -> float:
    """1.7213 as it was logged, rather than 1.7213000059127808."""
    exact: float = _FLOAT32.unpack(packed)[0]
    short = float(f"{exact:.7g}")
    return short if abs(short) < 1e38 and _FLOAT32.pack(short) == packed else exact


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
        return _shortest(packed.rjust(4, b"\0"))  # A bfloat16 is the top half of a float.
    return float(struct.unpack(layout, packed)[0])


def _is_single(shape: int | bytes | None) -> bool:
    dimensions = _fields(shape) if isinstance(shape, bytes) else ()
    return all(isinstance(dim, bytes) and dict(_fields(dim)).get(1) == 1 for _, dim in dimensions)
