"""The few protobuf fields of a TensorBoard event that hold scalars, text and restarts.

Every field is declared as repeated. Protobuf reads messages that are joined end to end as one, so
a whole stretch of events then comes out as columns.
"""

import math
import struct
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from msgspec import convert

from monitor.model.values import MAX_STEP

ARGUMENTS, HPARAMS = b"args/text_summary", b"_hparams_/experiment"
"""The tags of the only texts that are read."""
RESTART, MALFORMED = b"<restart>", b"<malformed>"
"""These stand as the tags of a new session's marker, and of an event that makes no sense."""

_EVENTS_AT_ONCE = 256
_SESSION_START = 1
_FLOAT, _BFLOAT16, _FLOAT16 = 1, 14, 19
_STRUCT_CODES = {_FLOAT: "<f", 2: "<d", 3: "<i", 9: "<q", _BFLOAT16: "<H", _FLOAT16: "<H"}


def _parser(**fields: tuple[int, Any]) -> Callable[[bytes], Any]:
    """Each field has its number and type from TensorBoard's `.proto` files."""
    file, pool = FileDescriptorProto(name="message.proto"), DescriptorPool()
    declared = file.message_type.add(name="Message").field
    for name, (number, kind) in fields.items():
        declared.add(name=name, number=number, type=f"TYPE_{kind}", label="LABEL_REPEATED")
    pool.Add(file)
    return GetMessageClass(pool.FindMessageTypeByName("Message")).FromString


_event = _parser(time=(1, "DOUBLE"), step=(2, "INT64"), summary=(5, "BYTES"), session=(7, "BYTES"))
_session = _parser(status=(1, "INT32"))
_summary = _parser(entry=(1, "BYTES"))
_entry = _parser(tag=(1, "BYTES"), simple=(2, "FLOAT"), tensor=(8, "BYTES"), metadata=(9, "BYTES"))
_tensor = _parser(
    dtype=(1, "INT32"), content=(4, "BYTES"), floats=(5, "FLOAT"), doubles=(6, "DOUBLE"),
    ints=(7, "INT32"), texts=(8, "BYTES"), longs=(10, "INT64"), halves=(13, "INT32"),
)  # fmt: skip


class Logged(NamedTuple):
    """Columns with a row for each value. A time that is missing or makes no sense is 0."""

    times: list[float]
    steps: list[int]
    tags: list[bytes]
    values: list[Any]


def read_values(payloads: list[bytes]) -> Logged:
    gathered: list[list[Any]] = [[], [], [], []]
    for start in range(0, len(payloads), _EVENTS_AT_ONCE):
        some = payloads[start : start + _EVENTS_AT_ONCE]
        columns = _read_together(some) or zip(*_read_singly(some), strict=True)
        for column, more in zip(gathered, columns, strict=False):
            column += more
    times, steps, tags, values = gathered
    return Logged([time if 0 < time < math.inf else 0.0 for time in times], steps, tags, values)


def _read_together(payloads: list[bytes]) -> tuple[Sequence[Any], ...] | None:
    """None unless each event is a time, a step and one float, as nearly all are."""
    try:
        events = _event(b"".join(payloads))
        summaries, steps = events.summary[:], events.step[:]
        entries = _summary(b"".join(summaries)).entry[:]
        joined = _entry(b"".join(entries))
        tensors = _tensor(b"".join(joined.tensor))
        floats = [*joined.simple[:], *tensors.floats[:], *array("f", b"".join(tensors.content))]
    except (DecodeError, ValueError):
        return None
    # The three ways to hold a float would lose their order if they were mixed.
    ways = sum(map(bool, (joined.simple, tensors.floats, tensors.content)))
    if ways > 1 or set(tensors.dtype) - {_FLOAT}:
        return None
    columns = (events.time[:], steps, joined.tag[:], _shortest(floats))
    is_aligned = all(len(column) == len(payloads) for column in (*columns, summaries, entries))
    return columns if is_aligned and 0 <= min(steps) <= max(steps) < MAX_STEP else None


def _read_singly(payloads: list[bytes]) -> Iterator[tuple[float, int, bytes, float | str]]:
    for payload in payloads:
        try:
            event = _event(payload)
            entries = map(_entry, _summary(b"".join(event.summary)).entry)
            values = [(entry.tag[0], _value_of(entry)) for entry in entries if entry.tag]
            if event.session and _SESSION_START in _session(event.session[0]).status:
                values.append((RESTART, ""))
        except DecodeError:
            yield 0.0, 0, MALFORMED, ""
            continue
        # Some trainers log at a negative step before training begins.
        step = event.step[0] if event.step and 0 < event.step[0] < MAX_STEP else 0
        time = event.time[0] if event.time else 0.0
        yield from ((time, step, tag, value) for tag, value in values if value is not None)


def _value_of(entry: Any) -> float | str | None:
    if entry.tag[0] == HPARAMS:
        return b"".join(entry.metadata).decode(errors="replace")
    if entry.simple:
        return _shortest(entry.simple[:1])[0]
    tensor = _tensor(b"".join(entry.tensor))
    if entry.tag[0] == ARGUMENTS:
        return b"".join(tensor.texts).decode(errors="replace")
    dtype = tensor.dtype[0] if tensor.dtype else 0
    code, content = _STRUCT_CODES.get(dtype), b"".join(tensor.content)
    numbers = [*tensor.floats, *tensor.doubles, *tensor.ints, *tensor.longs, *tensor.halves]
    if code and len(content) == struct.calcsize(code):
        numbers += struct.unpack(code, content)
    if code is None or len(numbers) != 1:
        return None
    if dtype in (_FLOAT16, _BFLOAT16) and isinstance(numbers[0], int):
        bits = (numbers[0] & 0xFFFF).to_bytes(2, "little")
        # A bfloat16 is the top half of a float.
        packing = ("<e", bits) if dtype == _FLOAT16 else ("<f", bytes(2) + bits)
        return _shortest(struct.unpack(*packing))[0]
    return _shortest(numbers)[0] if dtype == _FLOAT else float(numbers[0])


def _shortest(exact: Sequence[float]) -> list[float]:
    """Gives 32-bit floats as they were logged: 1.7213 rather than 1.7213000059127808."""
    short = convert(("%.7g " * len(exact) % tuple(exact)).split(), list[float], strict=False)
    rounded = zip(short, array("f", short), exact, strict=True)
    return [number if back == logged else logged for number, back, logged in rounded]
