"""An int that is too long for `repr` is traced like any other."""

import pytest
from compiler_faults import no_compiler_faults

import tracejit


def before_a_loop(log, n):
    log.append(1 << 50_000)
    total = 0
    for i in range(n):
        total += i
    return total


def in_a_branch(log, n):
    log.append(1 << 50_000 if n else 2**50_001)
    return (1 << 50_000) % (n + 7)


def in_a_tuple(log, n):
    for i in range(n):
        log.append((1 << 50_000, i))
    return max(1 << 50_000, n)


@pytest.mark.exits("CPython compares the vast integer", plain=[in_a_tuple])
@pytest.mark.parametrize("plain", [before_a_loop, in_a_branch, in_a_tuple])
def test_it_is_no_fault(plain):
    ours, theirs = [], []
    with no_compiler_faults():
        is_same = tracejit.jit(plain, hot=0)(ours, 5) == plain(theirs, 5)
    assert is_same and ours == theirs
