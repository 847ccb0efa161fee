"""Console logs and JSON Lines."""

from fuzz import samples
from fuzz.streams import check_stream
from monitor.model.files import FileKind

IS_TEXT = True


def seeds():
    return [log.encode() for log in samples.LOGS]


def check(data):
    check_stream(FileKind.LOG, "job/train.log", data)
