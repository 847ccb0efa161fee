"""Bytes in, events out: tell what a file holds, then read it as it grows or read it whole."""

from monitor.formats.documents import MAX_DOCUMENT_BYTES, parse_document
from monitor.formats.errors import HalfWritten, Unreadable
from monitor.formats.opening import open_parser
from monitor.formats.sniffing import HEAD_BYTES, Unrecognised, sniff

__all__ = [
    "HEAD_BYTES",
    "MAX_DOCUMENT_BYTES",
    "HalfWritten",
    "Unreadable",
    "Unrecognised",
    "open_parser",
    "parse_document",
    "sniff",
]
