"""Takes a container runtime's envelope off a log: Docker's json-file and Kubernetes' CRI."""

import re
from typing import Literal

import msgspec

_DOCKER = b'{"log":"'
_CRI = re.compile(rb"(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[-+]\d\d:\d\d)) std(?:out|err) ([FP]) ?")
_DECIDING_BYTES = 48
_MAX_ENTRY_BYTES = 1 << 20  # both runtimes split what they are given at 16 KiB


class _DockerEntry(msgspec.Struct):
    log: str
    time: str = ""


class Envelope(msgspec.Struct, omit_defaults=True):
    """The file's first bytes settle whether there is one. Its time is put before each line."""

    kind: Literal["unknown", "none", "docker", "cri"] = "unknown"
    rest: bytes = b""
    mid_line: bool = False

    def unwrap(self, data: bytes, *, last: bool = False) -> bytes:
        if self.kind == "none":
            return data
        data, self.rest = self.rest + data, b""
        if self.kind == "unknown":
            may_open_one = data.startswith(b"{") or data[:1].isdigit()
            is_ended = last or len(data) >= _DECIDING_BYTES or b"\n" in data
            if not data or (may_open_one and not is_ended):
                self.rest = data
                return b""
            is_docker = data.startswith(_DOCKER)
            self.kind = "docker" if is_docker else "cri" if _CRI.match(data) else "none"
            if self.kind == "none":
                return data
        *entries, rest = data.split(b"\n")
        if len(rest) > _MAX_ENTRY_BYTES or (last and (self.kind == "cri" or rest.endswith(b"}"))):
            return b"".join(map(self._content, entries)) + self._content(rest).removesuffix(b"\n")
        self.rest = rest
        return b"".join(map(self._content, entries))

    def _content(self, entry: bytes) -> bytes:
        if found := _CRI.match(entry):
            time, content = found[1], entry[found.end() :] + (b"\n" if found[2] == b"F" else b"")
        else:
            try:
                parsed = msgspec.json.decode(entry, type=_DockerEntry)
            except (ValueError, RecursionError):
                return entry + b"\n"
            time, content = parsed.time.encode(), parsed.log.encode()
        stamp = b"" if self.mid_line or not time else time + b" "
        self.mid_line = not content.endswith(b"\n")
        return stamp + content
