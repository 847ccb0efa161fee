"""Cuts a TFRecord stream into payloads. An unfinished record waits; a corrupt one is skipped."""

import re
import struct
from functools import lru_cache

import google_crc32c
from msgspec import Struct

MAX_RECORD_BYTES = 256 * 1024
"""Larger records hold images, audio or graphs, and are passed over without being kept."""

HEADER_BYTES = 12
_FOOTER_BYTES = 4
_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
# The top half of a length is zero, and every event opens with its wall time, field 1.
_LIKELY_HEADER = re.compile(rb"(?=....\0\0\0\0....\x09)", re.DOTALL)


def checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(maxsize=256)
def payload_length(header: bytes) -> int | None:
    """None if these twelve bytes are no record's header."""
    length, expected = _HEADER.unpack(header)
    return int(length) if checksum(header[:8]) == expected else None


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
        while len(data) - start > HEADER_BYTES:
            length = payload_length(data[start : start + HEADER_BYTES])
            if length is None:
                start = self._look_on(data, start)
                continue
            end = start + HEADER_BYTES + length + _FOOTER_BYTES
            if length > MAX_RECORD_BYTES:
                self.oversized += 1
                start = end
                continue
            if end > len(data):
                break
            payload = data[start + HEADER_BYTES : end - _FOOTER_BYTES]
            if checksum(payload) != _FOOTER.unpack_from(data, end - _FOOTER_BYTES)[0]:
                # The writer may have died here, so the next record can begin inside this one.
                start = self._look_on(data, start)
                continue
            self.lost, start = False, end
            found.append(payload)
        self.tail, self.to_skip = data[start:], max(0, start - len(data))
        return found

    def _look_on(self, data: bytes, start: int) -> int:
        self.damaged += not self.lost
        self.lost = True
        likely = _LIKELY_HEADER.search(data, start + 1)
        return likely.start() if likely else len(data) - HEADER_BYTES
