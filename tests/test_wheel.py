"""The built wheel works on its own, away from the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

from tests.support.daemon import Daemon
from tests.support.logs import append, megatron_log

ROOT = Path(__file__).parents[1]
# Starts from an empty database by the migrations, as an upgrade would.
MIGRATE_THEN_RUN = """
import sys
import monitor, trainmon
from monitor.cli import main
from monitor.store.engine import schema
from sqlalchemy import create_engine
site = sys.argv.pop(1)
assert monitor.__file__.startswith(site) and trainmon.__file__.startswith(site)
with create_engine("sqlite:///runs.db").begin() as connection:
    schema.migrate(connection)
main()
"""


def test_the_wheel_migrates_watches_and_serves_the_dashboard(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel], site = tmp_path.glob("trainmon-*.whl"), tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert (site / "trainmon/py.typed").exists()
    append(tmp_path / "job/train.log", megatron_log(1, 3))
    start = {"command": [sys.executable, "-c", MIGRATE_THEN_RUN, str(site)], "cwd": tmp_path}
    arguments = ("watch", "job", "--db", "runs.db")
    with Daemon(*arguments, state=tmp_path, env={"PYTHONPATH": str(site)}, **start) as daemon:
        assert daemon.wait_for_run(lambda run: run["step"] == 3)["name"] == "job"
        assert "<title>" in daemon.http.get("/").text
