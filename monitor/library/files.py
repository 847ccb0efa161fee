"""Runs from files at rest."""

from __future__ import annotations

import os
import sys
import warnings
import weakref
from functools import partial
from typing import TYPE_CHECKING

from monitor.library.runs import Run
from monitor.model.errors import TrainmonError

if TYPE_CHECKING:
    from monitor.model.views import SeriesView

PathLike = str | os.PathLike[str]


def scan(path: PathLike, *more: PathLike, config: PathLike | None = None) -> list[Run]:
    """Reads files, folders and globs once, as `trainmon scan` does, and returns their runs.

    `config` is a settings file. A file that cannot be read gives a warning, and a path that does
    not exist raises TrainmonError.
    """
    from monitor.pipeline import scan as pipeline
    from monitor.pipeline.ownership import Ownership
    from monitor.settings import load_settings
    from monitor.sources.finding.targets import is_there

    settings = load_settings(None if config is None else os.fspath(config))
    paths = settings.watched([os.fspath(each) for each in (path, *more)])
    for each in paths:
        if not is_there(each):
            raise TrainmonError(f"{each}: no such file or folder")
    scratch = _Scratch()
    found = pipeline.scan(paths, settings, scratch.database, Ownership())
    for skipped in found.skipped:
        if skipped.trouble:
            warnings.warn(f"{skipped.path}: {skipped.reason}", stacklevel=2)
    return [Run(view, partial(scratch.series, view["id"])) for view in found.runs]


class _Scratch:
    """A scan's temporary database, which lasts as long as any of its runs."""

    def __init__(self) -> None:
        from monitor.store.engine.database import Database

        self.database = Database.open(":memory:")
        weakref.finalize(self, self.database.close)

    def series(self, run_id: int, name: str) -> SeriesView | None:
        from monitor.store.series.curves import series

        with self.database.read() as connection:
            return series(connection, run_id, name, max_points=sys.maxsize)
