"""The labelled logs beside the checkout, for the tests that can use them."""

from pathlib import Path

import pytest

CASES = Path(__file__).resolve().parents[3] / "shared" / "cases"

needs_cases = pytest.mark.skipif(not CASES.is_dir(), reason="../shared/cases is absent")


def names(group="*"):
    return sorted(
        str(path.parent.relative_to(CASES)) for path in CASES.glob(f"{group}/*/case.json")
    )
