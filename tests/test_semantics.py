"""Every case in `semantics/` behaves the same jitted as plain, and each function runs compiled."""

import contextlib

import check
import compiled_path
import pytest

SECONDS_PER_CASE = 180
MARKERS = {
    "errors.errstate_inside_the_function": pytest.mark.exits("CPython raises the error"),
    "errors.unused_result_still_fails": pytest.mark.falls_back("the error state is 'raise'"),
    "side_effects.generator_function": pytest.mark.falls_back("a generator runs as it is"),
}
CASES = [
    pytest.param(case, id=str(case), marks=MARKERS.get(str(case), ()))
    for case in check.find_cases(check.HERE)
]


@pytest.fixture(scope="module")
def worker():
    with contextlib.closing(check.Worker(None)) as shared_worker:
        yield shared_worker


@pytest.mark.parametrize("case", CASES)
def test_jitted_behaves_as_plain(case, worker):
    differences, functions = worker.run(case, SECONDS_PER_CASE)
    assert not differences, "\n".join(difference.text for difference in differences)
    for stats in functions:
        if stats.calls:  # A function that another one inlines has no calls of its own.
            compiled_path.check(stats)
