"""Odd jobs go through a whole scan, its JSON and its report, and their state is loaded again."""

import io
import json
import random
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from fuzz.findings import nothing_swallowed
from fuzz.stories import Story
from monitor.cli.postmortem import print_postmortems
from monitor.pipeline.ownership import Ownership
from monitor.pipeline.scan import scan
from monitor.settings import Settings
from monitor.store.engine.database import Database
from tests.support.logs import write_tree

IS_TEXT = False
_MAX_CHOICES = 120
_SETTINGS = Settings()


def seeds():
    return [random.Random(seed).randbytes(60) for seed in range(20)]


def check(data):
    check_files(Story(data[:_MAX_CHOICES]).files)


@cache
def _database():
    """One for all inputs: making it takes longer than a scan."""
    return Database.open(":memory:")


def check_files(files):
    database = _database()
    with TemporaryDirectory() as folder:
        write_tree(Path(folder), files)
        for _ in ("read", "restored"):
            with nothing_swallowed():
                found = scan([folder], _SETTINGS, database, Ownership())
        json.dumps(found.runs, allow_nan=False)
        with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")):
            print_postmortems(found.runs, database)
    assert not [skip for skip in found.skipped if "internal error" in skip.reason]
    return found
