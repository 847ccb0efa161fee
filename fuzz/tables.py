"""CSV and TSV files."""

from fuzz import samples
from fuzz.streams import check_stream
from monitor.model.files import FileKind

IS_TEXT = True


def seeds():
    return [table.encode(code) for table in samples.TABLES for code in ("utf-8", "utf-16")]


def check(data):
    check_stream(FileKind.TABLE, "lightning_logs/version_0/metrics.csv", data)
