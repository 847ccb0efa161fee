"""Notes where files end before a launch, since the job may append to an earlier launch's logs."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from monitor.model.files import Cursor
from monitor.sources.paths import opened
from monitor.sources.reading.content import Content

MAX_LOOKED_AT = 2000
"""The job waits for this search, which begins at the top of each folder."""
MAX_NOTED = 100
"""A log that will be appended to is among the files that were written last."""


def ends_of_files(paths: Iterable[str]) -> dict[str, Cursor]:
    """Takes files, folders and globs."""
    written, ends = {}, {}
    for file in islice(_files_in(paths), MAX_LOOKED_AT):
        with suppress(OSError):
            written[file] = os.path.getmtime(file)
    for file in sorted(written, key=written.__getitem__)[-MAX_NOTED:]:
        with suppress(OSError), opened(file) as (descriptor, status):
            ends[file] = Content(descriptor, status, None).cursor_at(status.st_size, None)
    return ends


def _files_in(paths: Iterable[str]) -> Iterator[str]:
    found = [each for path in paths for each in glob.glob(path) or [path]]
    yield from filter(os.path.isfile, found)
    for top in found:
        for folder, subfolders, names in os.walk(top):
            subfolders[:] = [name for name in subfolders if not name.startswith("checkpoint-")]
            yield from (os.path.join(folder, name) for name in names)
