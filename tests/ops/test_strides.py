"""Axes of length one have NumPy's strides, wherever Python can read them."""

import functools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from ops.cases import GROUPS
from ops.comparison import accepted, function_of, operands, outcome

import tracejit

CALLS = """
    v.reshape(-1, 1) ## v.reshape(1, -1) ## v.reshape(1, -1, 1)[:, ::2] ## m.reshape(len(m), 1, -1)
    m.reshape(1, -1, 1) ## v[:, None].reshape(-1, 1) ## v[:, None].reshape(len(v), 1)
    v[:, None][::2].T ## v[:1].reshape(1, 1) ## v[::2][:1].reshape(1, 1) ## m.T.reshape(-1, 1)
    v.reshape(-1, 1)[:, ::-1] ## v.reshape(-1, 1).view("i8") ## (v * 1j).reshape(-1, 1).real
    m[:, None].reshape((*m.shape, 1), order="F") ## m[::2].reshape(-1, 1, m.shape[1]) ## v[0:1:5]
    np.expand_dims(m, (0, 2)) ## np.expand_dims(v, -1) ## np.atleast_1d(e) ## np.atleast_2d(e)
    np.atleast_2d(v) ## np.atleast_3d(e) ## np.atleast_3d(m) ## np.ascontiguousarray(e)
    np.array(m, ndmin=3) ## np.array(v, ndmin=3, order="F") ## np.array(m, ndmin=3, copy=None)
    m.sum(0, keepdims=True) ## m.sum(1, keepdims=True) ## t.sum((0, 2), keepdims=True)
    t.sum(keepdims=True) ## t.max(2, keepdims=True).T ## t.argmax(1, keepdims=True)
    m.mean(1, keepdims=True) ## np.std(t, 1, keepdims=True) ## np.nanstd(m, 0, keepdims=True)
    np.linalg.norm(t, axis=1, keepdims=True) ## m[:, None] * 2 ## m[..., None].astype("f4")
    m[:, :1].copy("K") ## m[:, [0]] ## m.T[mask, None] ## np.stack([v], 1) ## np.diagonal(m[:1])
    np.broadcast_to(v.reshape(-1, 1), (2, len(v), 1)) ## np.broadcast_to(m[:1], (1, len(v)))
    np.ix_(i, counts) ## np.indices((2, n), sparse=True) ## np.ogrid[:n, :4]
    np.lib.stride_tricks.sliding_window_view(v, 1)
    np.lib.stride_tricks.sliding_window_view(v, n - 2)
    r = v.reshape(-1, 1) if v[0] > 0 else w.reshape(-1, 1); r
    v.reshape(-1, 1)[:, : counts[0] * 0 + 1]
    r = v[:, None] if v[0] > 0 else w[:, None]; r
"""
SOURCES = [case.strip() for line in CALLS.strip().splitlines() for case in line.split(" ## ")]


def _strides(result):
    if isinstance(result, tuple | list):
        return [*map(_strides, result)]
    return result.strides if isinstance(result, np.ndarray) and result.size else None


def _assert_same_strides(sources, make):
    plain = function_of(sources, make())
    jitted = tracejit.jit(plain, hot=0)
    expected, found = (_strides(outcome(f, make())[0]) for f in (plain, jitted))
    assert dict(zip(sources, found, strict=True)) == dict(zip(sources, expected, strict=True))
    assert (jitted.stats().trace_runs, jitted.stats().exits) == (1, 0)


@pytest.mark.parametrize("layout", ["C", "F", "strided"])
def test_escaping_arrays(layout):
    _assert_same_strides(SOURCES, functools.partial(operands, "float64", layout))


@pytest.mark.slow
@pytest.mark.parametrize("rows", [5, 1])
@pytest.mark.parametrize("name", GROUPS)
def test_every_result_in_the_table(name, rows):
    make = functools.partial(operands, "float64", rows=rows)
    _assert_same_strides(accepted(GROUPS[name][1], make), make)


def test_windows_over_a_column_read_the_right_elements():
    def pairs(a):
        column = (a * 2).reshape(-1, 1)
        return column.strides, as_strided(column, (len(a) - 1, 2), column.strides).tolist()

    jitted = tracejit.jit(pairs, hot=0)
    for a in np.arange(4.0), np.arange(5.0)[:, None]:
        assert jitted(a) == pairs(a)
    assert jitted.stats().kernels


def test_an_inferred_size_renews_the_strides_of_an_argument():
    def columns(a):
        return a.reshape(-1, 1), a.reshape(a.shape)

    jitted, a = tracejit.jit(columns, hot=0, strict=True), np.arange(5.0)[:, None]
    assert _strides(jitted(a)) == _strides(columns(a)) == [(8, 8), (8, 0)]


def test_a_view_with_a_chosen_stride_keeps_its_base():
    def alternate(a):
        return a.reshape(-1, 1)[::2]

    a = np.arange(6.0)
    result = tracejit.jit(alternate, hot=0, strict=True)(a)
    assert result.base is a
    assert (result.strides, result.flags.writeable) == ((16, 8), True)
