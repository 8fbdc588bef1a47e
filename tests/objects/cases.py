"""Turning small programs into tests: each is run as it is, and then with forced exits."""

import pytest
from objects import harness

NO_JIT = pytest.mark.no_jit_here("the harness raises unless machine code has run")


class Cases:
    """Collects a module's programs. Assign `tests()` to two names that pytest finds."""

    def __init__(self):
        self._cases = []

    def __call__(self, *makers, is_native=False, is_quick=False):
        """Each maker gives the arguments of one call. `make test` forces exits if `is_quick`."""

        def register(function):
            function.makers = makers
            self._cases.append((function, makers, is_native, is_quick))
            return function

        return register

    def tests(self):
        cases = self._cases

        @NO_JIT
        @pytest.mark.parametrize("case", cases, ids=lambda case: case[0].__name__)
        def as_in_python(case):
            harness.check(case[0], *case[1], is_native=case[2])

        marked = [pytest.param(x, marks=[] if x[3] else pytest.mark.slow) for x in cases]

        @NO_JIT
        @pytest.mark.parametrize("case", marked, ids=lambda case: case[0].__name__)
        def with_exits(case):
            harness.check_exits(case[0], *case[1])

        return as_in_python, with_exits
