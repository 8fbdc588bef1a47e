"""A handler inside a jitted function sees the traceback that it would see in plain Python."""

import json
import traceback
import zlib

import pytest

import tracejit


def places(error):
    return [(frame.name, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]


def catches(callee, text):
    try:
        callee(text)
    except Exception as error:
        return places(error)


def calls_one_that_catches(callee, text):
    return catches(callee, text)


def catches_from_a_helper(callee, text):
    return catches(lambda x: callee(x), text)


@pytest.mark.exits("CPython runs the exception handler")
@pytest.mark.parametrize("callee", [zlib.decompress, json.loads])
@pytest.mark.parametrize("plain", [catches, calls_one_that_catches, catches_from_a_helper])
def test_each_frame_is_listed_once(plain, callee):
    jitted = tracejit.jit(plain, hot=0)
    assert jitted(callee, b"?") == plain(callee, b"?")
    assert jitted.stats().trace_runs == 1
