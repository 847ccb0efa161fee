"""Cuts a TFRecord stream into payloads. An unfinished record waits; a corrupt one is skipped."""

import re
import struct
from functools import lru_cache

from google_crc32c import value as crc32c
from msgspec import Struct

MAX_RECORD_BYTES = 256 * 1024
"""Larger records hold images, audio or graphs, and are passed over without being kept."""

HEADER_BYTES = 12
# The top half of a length is zero, and every event opens with its wall time, field 1.
_LIKELY_HEADER = re.compile(rb"(?=....\0\0\0\0....\x09)", re.DOTALL)


def checksum(data: bytes) -> int:
    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(maxsize=1024)
def unpacker_for(header: bytes) -> struct.Struct | None:
    """Unpacks the record's payload and its checksum. None if these bytes are no record's header."""
    length, expected = struct.unpack("<QI", header)
    is_sound = checksum(header[:8]) == expected and length < 2**32
    return struct.Struct(f"<{HEADER_BYTES}x{length}sI") if is_sound else None


class Framing(Struct, omit_defaults=True):
    """It is its own saved state."""

    tail: bytes = b""
    to_skip: int = 0
    lost: bool = False
    """Damage was met, and no sound record has followed yet."""
    damaged: int = 0
    oversized: int = 0

    def payloads(self, data: bytes) -> list[bytes]:
        data, start, found = self.tail + data, self.to_skip, []
        size = len(data)
        while (opening := start + HEADER_BYTES) < size:
            unpacker = unpacker_for(data[start:opening])
            if unpacker is None:
                start = self._skip_damage(data, start)
            elif unpacker.size > MAX_RECORD_BYTES:
                self.oversized, start = self.oversized + 1, start + unpacker.size
            elif (end := start + unpacker.size) > size:
                break
            else:
                payload, expected = unpacker.unpack_from(data, start)
                if checksum(payload) == expected:
                    self.lost, start = False, end
                    found.append(payload)
                else:
                    # The writer may have died here, so the next record can begin inside this one.
                    start = self._skip_damage(data, start)
        self.tail, self.to_skip = data[start:], max(0, start - size)
        return found

    def _skip_damage(self, data: bytes, start: int) -> int:
        self.damaged += not self.lost
        self.lost = True
        likely = _LIKELY_HEADER.search(data, start + 1)
        return likely.start() if likely else len(data) - HEADER_BYTES
