"""A growing file reads the same whole as in pieces, with a dump and a restore between them."""

import random
import re
import zlib
from itertools import zip_longest

from fuzz.findings import check_steps, nothing_swallowed
from tests.support.parsing import parse
from tests.support.text_logs import settled

_DICT_IN_MID_LINE = re.compile(rb"\}[^\r\n]")


def check_stream(kind, name, data):
    chance = random.Random(zlib.crc32(data))
    cuts = [chance.randint(0, len(data)) for _ in range(2)]
    # A dict that ends a chunk is read at once, by design, whatever its line then goes on with.
    cuts = [cut for cut in cuts if not _DICT_IN_MID_LINE.match(data, max(cut - 1, 0))]
    with nothing_swallowed():
        whole, _ = parse(kind, name, data)
        pieces, _ = parse(kind, name, data, cuts)
    check_steps(whole + pieces)
    for one, other in zip_longest(map(repr, settled(whole)), map(repr, settled(pieces))):
        assert one == other, f"cut at {cuts}:\n{one}\n{other}"
