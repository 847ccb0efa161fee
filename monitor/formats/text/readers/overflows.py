"""Skipped steps as apex, fairseq, metaseq and other loss scalers announce them."""

import re

from monitor.formats.numbers import NUMBER, parse_number
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log

_SKIP = re.compile(
    r"Gradient overflow[.,] +[Ss]kipping (?:step|update)"
    r"|(?:NOTE|WARNING|AMP): (?:gradient |floating point )?overflow detected"
    r"|^(?:[Gg]radient )?[Oo]verflow detected, (?:setting|ignoring|skipping)"
    r"|\d\W{1,3}(?:[Gg]radient )?[Oo]verflow(?: detected)?[,.!] skipping (?:step|update)"
    r"|OVERFLOW! Skipping step\. Reducing|Found NaN, decreased lg_loss_scale"
)
_NEW_SCALE = re.compile(rf"(lg_)?(?:loss[ _])?scale (?:reduced )?to:?(?: to)? ({NUMBER})")


class Overflows(Format):
    name = "loss scaler"
    cues = ("overflow", "lg_loss_scale")

    def read(self, line: Line, log: Log) -> bool:
        if not _SKIP.search(line.body):
            return False
        found = _NEW_SCALE.search(line.body)
        after = parse_number(found[2]) if found else None
        if found and found[1] and after is not None:
            after = 2.0 ** min(after, 1000)
        # fairseq prints from its main rank alone, and metaseq may stay at its floor.
        single = "fairseq" in log.formats and "overflow detected" in line.body
        log.overflow(line, None if after is None or single else 2 * after, after, single=single)
        return True
