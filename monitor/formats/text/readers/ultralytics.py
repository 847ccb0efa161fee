"""YOLOv5 and its successors: a header, then a bar whose label is the row of running means."""

import re

from monitor.formats.names import with_common_names
from monitor.formats.text.counter import Authority, Position
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.formats.text.mappings import numbers_of
from monitor.model.values import EPOCH, LOSS

_HEADER = re.compile(r"Epoch ++(?i:gpu_mem) ++(.{1,200})")
_ROW = re.compile(
    r"(\d{1,6})/(\d{1,6}) ++[\d.]++G ++([^:]{1,200}):[^/]{1,400}? (\d{1,9})/(\d{1,9}) "
)


class Ultralytics(Format):
    name = "Ultralytics"
    cues = ("gpu_mem", "%|", "━━", "──")

    columns: tuple[str, ...] = ()
    first_epoch: int = 1

    def read(self, line: Line, log: Log) -> bool:
        if header := _HEADER.match(line.body):
            self.columns = tuple(LOSS if name == "total" else name for name in header[1].split())
            return True
        row = _ROW.match(line.body) if self.columns else None
        if not row:
            return False
        epoch, last_epoch, index, size = map(int, row.group(1, 2, 4, 5))
        self.first_epoch = min(self.first_epoch, epoch)
        if index and log.leads(self.name, Authority.FRAMEWORK):
            values = numbers_of(dict(zip(self.columns, row[3].split(), strict=False)))
            epochs = last_epoch + 1 - self.first_epoch
            position = Position(index, size, epoch, epochs, self.first_epoch)
            log.take_position(line, position, with_common_names(values) | {EPOCH: float(epoch)})
        return True
