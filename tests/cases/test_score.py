import shlex
import subprocess
import sys

import pytest

from tests.support.cases import CASES, needs_cases
from tests.support.daemon import COMMAND


@needs_cases
@pytest.mark.parametrize("group", ["seeds", "recorded", "reported", "public"])
def test_every_labelled_answer_is_given(group):
    score = [sys.executable, CASES / "score", group, "--command", shlex.join(COMMAND)]
    done = subprocess.run(score, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
