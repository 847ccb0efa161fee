"""Files that are not text, known by their first bytes."""

import re

_SIGNATURES = {
    "weights or an archive": rb"PK\x03\x04|\x80[\x02-\x05]|GGUF|\x89HDF|(?s:.{4})\0\0\0\0\{\"",
    "a data set": rb"PAR1|ARROW1|\xff\xff\xff\xff|\x93NUMPY|MMIDIDX|SQLite format 3",
    "a picture or a PDF": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|%PDF-",
    "compressed: only gzip is read": rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY",
    "one of W&B's own files": rb":W&B",
}
_KNOWN = [(re.compile(signature), what) for what, signature in _SIGNATURES.items()]
# Everything but the bell, backspace, blanks and escape, which terminals are sent.
_CONTROLS = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])
_LONE_NUL = re.compile(rb"(?<!\0)\0{1,7}(?!\0)")
_MAX_ODD_SHARE = 0.03
_MIN_ODD_BYTES = 4
_SAMPLE_BYTES = 8192


def known_binary(head: bytes) -> str | None:
    return next((what for signature, what in _KNOWN if signature.match(head)), None)


def looks_binary(data: bytes) -> bool:
    """A long run of NULs proves nothing: network file systems leave such holes in logs."""
    sample = data.lstrip(b"\0")[:_SAMPLE_BYTES]
    odd = len(sample) - len(sample.translate(None, _CONTROLS)) + len(_LONE_NUL.findall(sample))
    return odd >= max(_MIN_ODD_BYTES, _MAX_ODD_SHARE * (len(sample) - sample.count(0)))


def is_event_file(head: bytes) -> bool:
    """A TFRecord data set has the same framing, but its records do not open with a time."""
    if head[4:8] != b"\0\0\0\0" or head[12:13] != b"\x09":
        return False
    from monitor.formats.tensorboard.framing import HEADER_BYTES, payload_length

    return payload_length(head[:HEADER_BYTES]) is not None
