"""A token that a job prints is nowhere in the database, however it is encoded there."""

import base64
import re

from tests.support.logs import TRACEBACK, megatron_log
from tests.support.scanning import run_of

TOKEN = "hf_" + "Ab3" * 12
KEY, BARE, PASSWORD = "fade" + "c0de" * 9, "ZqvTmKxLpWrYbNcDhJfGsAeUoQ", "hunterpony"
LAUNCH = f"""\
+ DB_PASS={PASSWORD} python train.py --wandb_api_key {KEY}
  wandb_api_key ................ {KEY}
{BARE}
"""


def test_a_secret_in_the_log_is_stored_nowhere(tmp_path):
    error = f"bad token {TOKEN} in ['--wandb_api_key', '{KEY}'] of {BARE}"
    log = LAUNCH + megatron_log(1, 9) + TRACEBACK.replace("bad batch", error)
    run = run_of(tmp_path / "job", {"train.log": log}, database=tmp_path / "runs.db")
    stored = (tmp_path / "runs.db").read_bytes()
    quoted = re.findall(rb'"((?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/=]{4}))"', stored)
    decoded = b"".join(base64.b64decode(text + b"==") for text in quoted)
    assert b"bad token" in decoded
    assert [
        each for each in (TOKEN, KEY, BARE, PASSWORD) if each.encode() in stored + decoded
    ] == []
    assert "bad token ***" in run["alerts"][0]["summary"]


def test_the_first_line_is_not_remembered_up_to_the_middle_of_a_token(tmp_path):
    letters = "hf_" + "QwertyAsdfgh"
    log = f"Logging in with {letters}7{'Zx4' * 7}\n" + megatron_log(1, 9)
    run_of(tmp_path / "job", {"train.log": log}, database=tmp_path / "runs.db")
    assert letters.encode() not in (tmp_path / "runs.db").read_bytes()
