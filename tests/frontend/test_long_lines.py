"""A frame that CPython takes over keeps its line numbers, however long the lines are."""

import traceback

import numpy as np
import pytest

import tracejit

SOURCE = """\
def f(x, i):
    x[0] += 1
    y = (x +
        {gap}x)
    y = {gap}y * 2
    return y[i]
"""


def failing_line(function):
    with pytest.raises(IndexError) as caught:
        function(np.ones(4), np.int64(9))
    return [line for _, line in traceback.walk_tb(caught.tb)][-1]


@pytest.mark.parametrize("width", [0, 110, 119, 120, 128, 150, 200, 246, 247, 300])
def test_an_error_after_a_long_line_names_its_own_line(width):
    scope = {}
    exec(SOURCE.format(gap=" " * width), scope)
    jitted = tracejit.jit(scope["f"], hot=0)
    jitted(np.ones(4), np.int64(1))
    assert failing_line(jitted) == failing_line(scope["f"])
    assert jitted.stats().exits == 1
