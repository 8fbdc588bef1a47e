"""Calls that raise, warn or have no lowering behave as NumPy's, whichever path they take."""

import functools

import numpy as np
import pytest
from ops.comparison import faults, operands, outcome
from scenarios import native

import tracejit

UNUSUAL = """
    np.zeros(n << 60).sum() ## np.ones((n << 31, n << 31)).sum() ## np.arange(n << 61).max()
    np.zeros((counts[0] + 1 << 40, counts[0] + 1 << 40)).size ## (mask[0] & False) - np.uint8(n)
    v[i * 9] ## v[mask[1:]] ## np.take(v, 19) ## v[v > 99].max() ## v[v > 99].mean() ## v[:0].sum()
    v[:0].max(initial=x) ## np.nanmax(v * np.nan) ## np.nanmean(v * np.nan)
    np.average(v, weights=v * 0) ## np.average(m, weights=v) ## np.bincount(i)
    np.bincount(counts[:0], v[:0], n) ## np.bincount(counts[:0], None, n)
    np.bincount(counts, v * np.inf) ## np.bincount(v) ## np.bincount(mask) ## np.repeat(v, i)
    np.repeat(v, -1) ## np.repeat(v, counts[:1]) ## np.repeat(v[:0], counts[:0]) ## np.tile(m.T, 1)
    np.tile(v, 0) ## np.tile(e, n) ## np.tile(v[:0], (2, 2)) ## np.searchsorted(v, w)
    np.searchsorted(v[:0], w) ## np.searchsorted(ordered, [np.nan, np.inf])
    np.digitize(x, ordered) ## np.digitize(v, ordered[::-1]) ## np.interp(v, w, v)
    np.interp([np.nan, np.inf], ordered, v) ## np.interp(v, [0, 0, 1, 1], short)
    np.histogram(v * 0) ## np.histogram(v[:0]) ## np.histogram(v, 0) ## np.histogram(v, "auto")
    np.histogram(v, w) ## np.histogram(j, 4, (0, 4))
    np.histogram(np.arange(101) / 100, 10, (0, 1)) ## np.histogram(v, weights=w)
    np.histogram(np.float32(np.arange(-9, 111) / 100), 7, (0.1, 0.8))
    np.histogram(j, 3, (0.5, 3.5)) ## np.pad(short, 9, "reflect") ## np.pad(v, -1) ## np.pad(v, 1.0)
    np.pad(v[:0], 1, "edge") ## np.pad(m, [[1], [2]]) ## np.pad(j, 1, constant_values=np.nan)
    np.pad(m.T, 1, "mean") ## np.pad(m[:1].T, 1) ## np.concatenate((m, v)) ## np.concatenate(m)
    np.concatenate([]) ## np.concatenate((m.T[:, :1], m.T), 1) ## np.stack((v, short))
    np.split(v, 2) ## np.split(v, [9, 2, 40]) ## np.squeeze(m, 0) ## np.squeeze(v[:1])
    np.squeeze(e) ## np.einsum("ij->ji", m) ## np.einsum("ii->i", s) ## np.einsum("ij,ij", m, s)
    np.einsum("i,i", v * np.inf, v * 0) ## np.einsum("ij,jk", s, m, optimize=True)
    np.einsum("i,", v, x) ## np.einsum("ij,j", m[:, :0], v[:0]) ## np.einsum("...->", t)
    np.convolve(v[:0], v) ## np.convolve(v * np.inf, short) ## np.correlate(short, v, "full")
    np.cross(v, v) ## np.cross(xyz.T, xyz.T[::-1], axis=0) ## np.kron(m.T, s) ## np.kron(v, s)
    np.arange(0, 1, 0) ## np.arange(0.0, n, -x) ## np.arange(250, 260, dtype=np.uint8)
    np.arange(np.int8(n)) ## np.arange(np.int32(0), np.int32(n), np.int32(1)) ## np.arange(True)
    np.linspace(0, 1, -1) ## np.linspace(0, np.inf, 1) ## np.linspace(0, 1, 0) ## np.linspace(v, 1)
    np.linspace(0, 1, x) ## np.mgrid[n:0, 0:2] ## np.mgrid[0:1:1j, :2] ## np.mgrid[n:0:-1, :2]
    np.indices(()) ## np.indices((n,)) ## np.eye(-1) ## np.diag(t) ## np.diag(v[:0], 1)
    np.diagonal(m, 30) ## np.tril(v) ## np.diff(e) ## np.diff(v, 0) ## np.diff(mask)
    np.diff(v[:0]) ## np.gradient(v[:1]) ## np.gradient(v, w) ## np.cumsum(v[:0]) ## np.cumsum(e)
    np.cumsum(mask) ## np.cumsum(v, dtype=int) ## np.less.accumulate(v)
    np.divide.accumulate(counts + 1) ## np.round(i * 17, -1) ## np.round(mask) ## np.round(x, 1)
    np.round(n) ## np.round(j.T) ## np.round(v * 1e307, 2) ## np.isclose(np.inf, np.inf)
    np.isclose(n, x) ## np.isclose(v, 1j) ## np.isclose(i, counts)
    np.isclose(v * np.inf, w * np.inf) ## np.polyval([], v) ## np.select([v], [v])
    np.select([mask], [np.uint8(v * 0)], -1) ## np.select([True], [n]) ## np.linalg.norm(t, 2)
    np.linalg.norm(s, 2) ## np.linalg.norm(v[:0], np.inf) ## np.linalg.norm(e)
    np.linalg.norm(v, "fro") ## np.linalg.norm(v, -1) ## np.sum(m, 2) ## np.sum(m, (0, 0))
    np.sum(m, ()) ## np.sum(i, initial=x) ## np.max(v, initial=None) ## np.sum(v, where=counts)
    np.var(v, ddof=19) ## np.mean(i, dtype=int) ## np.mean([]) ## np.ptp(mask) ## np.any(v, 0, None)
    np.unravel_index(95, m.shape) ## np.unravel_index(counts, (2, 3)) ## np.roll(m, (1, 2), (0, 0))
    np.roll(v[:0], 1) ## np.roll(m.T, 1) ## np.roll(v, x) ## np.rot90(m, 0) ## np.flip(e)
    np.put(v, [0, 99], x) ## np.put(v, i, short) ## np.put(m.T, i, x) ## np.put(v, i, v)
    np.put(i, 0, x) ## np.putmask(v, mask, short) ## np.putmask(v, mask, v[::-1]) ## v.fill([1])
    np.copyto(i, v) ## np.copyto(i, x) ## np.copyto(v, v[::-1], where=mask) ## np.copyto(mask, n)
    np.copyto(i, v, "unsafe") ## np.fill_diagonal(s, s[0]) ## np.fill_diagonal(m.T, x, wrap=True)
    np.fill_diagonal(j, np.float64(np.nan)) ## np.fill_diagonal(s, short) ## np.take(v[:0], i[:0])
    np.take(v, []) ## np.take(m, 1, 0) ## np.take(m.T, 1, 1) ## np.take(m[:0], 99, 1)
    np.size([1, 2]) ## np.take_along_axis(m, v, 1) ## np.compress(mask, short) ## np.nonzero(e)
    np.argwhere(m[:0]) ## np.isscalar("text") ## np.isscalar(None) ## np.ndim("text")
    np.real(True) ## np.imag(v) ## np.atleast_2d(n) ## np.array_equal(v, None) ## np.meshgrid(m)
    np.unique(i) + 1 ## np.sort(m) * 2 ## np.fft.rfft(t) * 2 ## np.median(m, 1, keepdims=True) - m
    np.percentile(v, [10, 90]) ## np.cov(m) + s ## np.linalg.svd(m) ## np.frexp(v) ## v.sort()
    round(mask[0]) ## round(np.array(x)) ## math.floor(counts[0] + 2**62 + 1) ## math.floor(mask[0])
    math.gcd(n, 12)
    np.asfortranarray(m[:0]).shape ## np.ravel_multi_index((i, i), (5, 5)) ## np.geomspace(-1, -9)
    np.concatenate((v, w), dtype=int) ## np.dot(m, p.T, out=s.T) ## np.dot(s, s, s)
    np.clip(v, 0) ## np.clip(v, a_max=0) ## np.clip(v, 0, 1, min=5) ## v.clip(a_min=0) ## v.clip(0)
    np.clip(v, None, None, max=1) ## np.clip(v, max=1) ## v.ravel(a=v) ## v.reshape(shape=-1)
    np.array([np.int8(n), np.uint8(n), np.float16(n)])
    np.array([np.float16(n), np.int8(n), np.uint8(n)])
    np.float64(v) ## np.int64(i) ## s @= s[0]; s ## s @= s[:, :1]; s ## v @= w; v ## s @= s; s
    m[:0].reshape(0, 5) ## m[: n - 3].reshape(n - 3, 7)
    np.linalg.norm(np.float32(v), np.float64(n))
    mask ** (n - 1) ## mask**n ## (v * np.inf + 0j) ** (x - 0.25) ## (v * 0j) ** -1
    h = np.float16(v); np.divide.at(h, i, n * 10**5); h ## np.add.at(v, i, w[None]); v
    u = np.uint64(counts + 2**60); np.add.at(u, i, n); u ## np.arange(0, 10**18 + n, 10**17)
    np.arange(np.int8(n - 99), np.int8(99)) ## np.arange(np.int16(n), 40000, 1000)
    np.mgrid[0 : 6 : np.int32(n), 0:3] ## np.indices((n, 2), None) ## i.view(None)
    np.less(i, 2, dtype=object) ## np.less(i, 2, dtype=float) ## np.tril(m, 2**63 - n)
    np.minimum.reduce(counts + 9, dtype=float, where=mask, initial=2.5) ## np.tri(3, 3, np.uint8(n))
    v[j.T] = p.T; v ## v[::2][mask[:10]] = v[: mask[:10].sum()]; v ## mask[1:][mask[:-1]] = 1; mask
    k = mask[1:]; mask[:-1][k] = ~k[k]; mask ## np.copyto(v[::2], v[:10], where=mask[:10]); v
    math.copysign(1, (complex(-x, 0) ** 2).imag) ## np.cumsum(np.broadcast_to(v, m.shape), 0)
    np.nan_to_num(np.broadcast_to(v, m.shape)) ## np.fill_diagonal(np.uint8(j), [1, 2, 3, 4, -n])
    np.put_along_axis(np.uint8(counts), i[:2], [1, -n], 0) ## short[:] = [[x, 2, 3, 4]]; short
    np.put_along_axis(i, np.arange(2), [2**53 + n, x], 0); i ## v[0, ...] = [x]; v
    np.copyto(v, w, where=mask[None]) ## c = np.empty(2); np.add(x, 2, out=c); v[mask] = c; v
    v / np.sqrt(10**20) ## np.expand_dims(v, None) ## np.zeros(n > 0) ## m.sum(True)
    np.linalg.norm(m, axis=[0, 1]) ## np.squeeze(m[:1], [0]) ## m.sum(0, keepdims=None)
    i.min(initial=v[0] * np.inf) ## np.astype(x, np.float32) ## math.log(x, None)
    np.logaddexp(v, w, out=v, where=mask) ## z = v * 1j; np.arctanh(z, out=z, where=mask)
    h = np.float16(v); c = np.where(mask, 1, 10**6); h[mask] = c[mask]; h
    np.polyval(np.array([1, 0, 0, 0]), n << 30) ## np.isclose(np.float16(v * np.inf), 1e5)
    np.stack([t, t + 1]).transpose(1, 0, 2, 3) @ v ## np.stack([t, t])[..., :5].swapaxes(0, 1) @ s
    np.where([mask, v > 0]) ## m[:, :2] @ ([e, x], [x, e]) ## np.dot(n, []) ## np.dot((), i[:0])
    np.cross(xyz, xyz[::-1], axis=None) ## np.triu(m, np.array(n, np.uint64)) ## m.trace(0, v)
    np.triu(m, np.uint8(n - 3)) ## np.tril(m, np.int8(n - 131)) ## np.diagonal(t, 0, 1, 1)
    np.full(n - 3, x * np.inf, int) ## np.full_like(np.float32(v[: n - 3]), e * 1e300)
    np.full((n - 3, 19), v * np.inf, int) ## np.copyto(i[: n - 3], e * np.inf, "unsafe")
    np.full((n, 19), v * 9, np.int8) ## np.full(n, e * 1e300, np.float32) ## np.full(n, x * 9, int)
    np.pad(i, 1, constant_values=(2**62 + 1, x)) ## np.pad(np.uint8(j), 1, constant_values=-n)
    np.pad(j, 1, constant_values=[[2**62 + n], [x]])
    np.pad(np.uint8(j), 1, constant_values=[[-n], [1]])
    v[:, None][:, :0] ## v.reshape(-1, 1)[:, : counts[0] * 0 + 1] ## np.astype(e, np.float32)
    np.full_like(np.float32(v[:0]), 1e300) ## np.full_like(np.float32(v[: n - 3]), x * 1e300)
    np.zeros((1,) * 40 + (n,)).T.shape ## v[(None,) * 64] ## np.expand_dims(v, tuple(range(70)))
    np.array(v, ndmin=40).sum(0).ndim ## a = v[(None,) * 31]; np.multiply.outer(a, a).shape
    np.concatenate((v, [2**70])) ## np.trapezoid(v, dx=[[2**70]]) ## np.gradient(v, np.float16(x))
    np.inner(m[:1, :1], s[:, :1]) ## np.tensordot(m[:1, :1], s[:1], 1) ## np.trace(np.float16(s))
    np.logspace(0, 1, n, base=10**30) ## np.linalg.norm(np.float16(m), 1)
"""
LINES = [line.strip() for line in UNUSUAL.strip().splitlines()]
_STARTS = (
    "np.zeros(n << 60).sum()", "v[:0].max(initial=x)", "np.average(v, weights=v * 0)",
    "np.linspace(0, 1, x)", "np.asfortranarray(m[:0]).shape", "m[:0].reshape(0, 5)",
    "h = np.float16(v); np.divide.at", "np.arange(np.int8(n - 99)", "np.put_along_axis(np.uint8",
    "np.copyto(v, w, where=mask[None])", "v / np.sqrt(10**20)", "np.linalg.norm(m, axis=[0, 1])",
    "i.min(initial=v[0] * np.inf)", "np.pad(np.uint8(j), 1, constant_values=[[-n]",
)  # fmt: skip
if np.lib.NumpyVersion(np.__version__) < "2.1.0":
    _STARTS += ("np.clip(v, None, None, max=1)",)
NOT_COMPILED = [line for line in LINES if line.startswith(_STARTS)]


@pytest.mark.any_path("each call on the line raises, or is left to CPython", line=NOT_COMPILED)
@pytest.mark.parametrize("line", LINES, ids=lambda line: line.partition(" ## ")[0])
def test_unusual_calls_match_numpy(line):
    make = functools.partial(operands, "float64")
    found = [fault for x in line.split(" ## ") for fault in faults([x], make, lowered=False)]
    assert found == []


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.unique(a) * 2,
        lambda a: np.unique(a, return_counts=True)[1] / len(a),
        lambda a: np.trim_zeros(np.sort(a)).sum(),
        lambda a: np.fft.rfft(a).real.sum() // 1e9,
    ],
)
def test_sizes_that_a_trial_call_cannot_tell_cause_no_retrace(function):
    jitted, rng = tracejit.jit(function, hot=0, strict=True), np.random.default_rng(0)
    for size, highest in ((100, 3), (100, 50), (333, 9)):
        a = rng.integers(0, highest, size)
        np.testing.assert_array_equal(jitted(a), function(a))
    assert (jitted.stats().traces, jitted.stats().exits) == (1, 0)


@pytest.mark.parametrize("rank", [32, 40, 64])
def test_an_argument_of_very_many_axes(rank):
    sources = ["a.T + 1", "a.sum(0)", "a[..., None]", "np.multiply.outer(a, a)", "a[[0]]"]
    make = lambda: {"a": np.ones((1,) * (rank - 2) + (2, 3))}  # noqa: E731
    assert [x for source in sources for x in faults([source], make, lowered=False)] == []


@pytest.mark.parametrize("hot", [0, 1])
def test_a_result_of_broadcast_arrays_draws_no_warning(hot):
    def make():
        return dict(zip("ab", np.broadcast_arrays(np.arange(3.0), 1.0), strict=True))

    jitted = tracejit.jit(lambda a, b: np.sort(a + b) * b[1:].sum(), hot=hot)
    for _ in range(3):
        result, warned = outcome(jitted, make())
        assert (result.tolist(), warned) == ([2, 4, 6], set())


@pytest.mark.parametrize("key", ["::2", "::-1", "1:-1", "n:", "-n::-2", "50:", ":n:n"])
def test_a_loop_over_a_slice_of_a_range_is_native(key):
    part = f"range(1, len(v), 2)[{key}]"
    sources = [f"r = 0.0\n    for k in {part}: r = r * x + v[k]; r", f"repr({part})"]
    make = functools.partial(operands, "float64")
    assert faults(sources[:1], make) + faults(sources[1:], make, lowered=False) == []


@pytest.mark.any_path("it raises, or CPython slices the range", key=["99", "x", "::n - 3", "e:"])
@pytest.mark.parametrize("key", ["n", "-n", "99", "x", "::n - 3", "::2**60", "e:"])
def test_other_subscripts_of_a_range(key):
    source = f"[(r := range(n, len(v))[{key}]), repr(r)]"
    assert faults([source], functools.partial(operands, "float64"), lowered=False) == []


@native
def test_a_list_on_either_side_of_the_matrix_operator():
    def f(x):
        return x @ [0.25, 0.5, 2], [1, 2] @ x, x @ [[1], [x[0, 0]], [3]]

    return f, *[lambda: (np.arange(6.0).reshape(2, 3),)] * 2


@native
def test_only_the_operator_takes_a_square_root_in_float16():
    def f(x, e):
        return x**0.5, np.power(x, 0.5), x**e, np.power(x, e)

    return f, lambda: (np.array([-np.inf, -0.0, 4] * 8, np.float16), 0.5)
