import shlex
import subprocess
import sys

import pytest

from tests.support.cases import CASES, needs_cases
from tests.support.daemon import COMMAND

GROUPS = ["seeds", "recorded", "reported", "public", "wild", "signs", "cluster"]


@needs_cases
@pytest.mark.parametrize("group", GROUPS)
def test_every_labelled_answer_is_given(group):
    score = [sys.executable, CASES / "score", group, "--command", shlex.join(COMMAND)]
    done = subprocess.run(score, capture_output=True, text=True)
    assert "cases right" in done.stdout, done.stderr
    *faults, _summary = done.stdout.splitlines()
    assert not faults
