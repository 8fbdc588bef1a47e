"""Every case in `semantics/` behaves the same jitted as plain."""

import contextlib
import importlib
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).resolve().parent / "semantics"
SECONDS_PER_CASE = 180

# The checker is a script: it and its child process import `check` and `marks` by bare name.
sys.path.append(str(CASES))
check = importlib.import_module("check")


@pytest.fixture(scope="module")
def worker():
    with contextlib.closing(check.Worker(None)) as shared_worker:
        yield shared_worker


@pytest.mark.parametrize("case", check.find_cases(CASES), ids=str)
def test_jitted_behaves_as_plain(case, worker):
    differences = worker.run(case, SECONDS_PER_CASE)
    assert not differences, "\n".join(difference.text for difference in differences)
