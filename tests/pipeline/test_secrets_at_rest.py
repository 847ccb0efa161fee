"""A token that a job prints is nowhere in the database, however it is encoded there."""

import base64
import re

from tests.support.logs import TRACEBACK, megatron_log
from tests.support.scanning import run_of

TOKEN = "hf_" + "Ab3" * 12


def test_a_token_in_the_last_lines_is_stored_nowhere(tmp_path):
    log = megatron_log(1, 9) + TRACEBACK.replace("bad batch", f"bad token {TOKEN}")
    run = run_of(tmp_path / "job", {"train.log": log}, database=tmp_path / "runs.db")
    stored = (tmp_path / "runs.db").read_bytes()
    quoted = re.findall(rb'"((?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/=]{4}))"', stored)
    decoded = b"".join(base64.b64decode(text + b"==") for text in quoted)
    assert b"bad token" in decoded
    assert TOKEN.encode() not in stored + decoded
    assert "bad token ***" in run["alerts"][0]["summary"]
