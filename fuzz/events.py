"""TensorBoard event files. An input's parts get true checksums, or none would be decoded."""

import struct

from fuzz.streams import check_stream
from monitor.model.files import FileKind
from tests.support import event_files as files

IS_TEXT = False
_BETWEEN = b"\xfe\xfd"
_UNFRAMED = b"\xfc"


def seeds():
    tags = ("train/loss", "train/epoch", "eval/loss", "lm loss vs samples", "Train/Samples/lr")
    scalars = [files.scalar(tag, 2.5, step, 1.7e9) for step in (1, 2) for tag in tags]
    others = [
        files.tensor("epoch_loss", 1, files.bytes_field(4, struct.pack("<f", 1.5)), 3),
        files.tensor("lr", 2, files.bytes_field(6, struct.pack("<d", 0.1)), 3),
        files.text("args/text_summary", '{"max_steps": 100, "logging_steps": 10}'),
        files.restart(1),
        files.scalar("train/train_runtime", 9, 100),
    ]
    logs = ([files.VERSION, *scalars], [files.VERSION, *others], [*scalars[:2], *others])
    return [_BETWEEN.join(record[12:-4] for record in log) for log in logs]


def check(data):
    parts = data.split(_BETWEEN)
    framed = b"".join(part if part.startswith(_UNFRAMED) else files.record(part) for part in parts)
    check_stream(FileKind.EVENTS, "runs/events.out.tfevents.1.node", framed)
