"""A run that is copied into another database keeps no id of its files from the old one."""

import json
import re

from sqlalchemy import text

from monitor.pipeline.watched_run import renumber_sources
from monitor.store.engine.database import Database
from tests.support.logs import loop_log, write_tree
from tests.support.scanning import scanned

GREETING = "node7:108:7 [0] NCCL INFO Bootstrap : Using ib0:10.0.0.2<0>\n"


def test_clues_name_their_files_by_the_new_ids(tmp_path):
    job = write_tree(tmp_path / "job", {"train.log": GREETING + loop_log(1, 30)})
    scanned(job, database=tmp_path / "runs.db")
    database = Database.open(str(tmp_path / "runs.db"))
    with database.read() as connection:
        state = connection.scalar(text("SELECT collector_state FROM runs"))
    database.close()
    renumbered = json.dumps(json.loads(renumber_sources(state, {1: 77})))
    assert "node7" in renumbered
    assert set(re.findall(r'source(?:_id)?": (\d+)', renumbered)) == {"77"}
