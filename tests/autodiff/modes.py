"""Running one function eagerly and compiled."""

import compiled_path
import pytest

import tracejit


class Mode:
    def __init__(self, compiles):
        self.compiles, self.jitted = compiles, []

    def __call__(self, function, strict=True):
        if not self.compiles:
            return function
        self.jitted.append(tracejit.jit(function, hot=0, strict=strict))
        return compiled_path.watch(self.jitted[-1])

    def check(self, traces=None):
        """Assert that the last function ran only as compiled code."""
        if self.compiles:
            stats = self.jitted[-1].stats()
            assert (stats.trace_runs, stats.exits) == (stats.calls, 0)
            assert traces is None or stats.traces <= traces


_PLAIN = pytest.param("plain", marks=pytest.mark.any_path("the other mode is the compiled one"))


@pytest.fixture(params=[_PLAIN, "jit"])
def mode(request):
    return Mode(request.param == "jit")
