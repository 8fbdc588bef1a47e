"""Work under a mask gives what packing the elements would."""

import functools
import warnings

import numpy as np
import pytest
from ops.comparison import faults, operands, outcome

import tracejit
from tracejit.frontend.model.profile import Profile
from tracejit.frontend.tracer import trace_call
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op
from tracejit.passes.dce import eliminate_dead_code

#: Something changes between picking the elements and using them, or the masks only look alike.
TRAPS = [
    "c = v.copy(); a = c[mask]; b = a[:]; b += 1; c[mask] = a; c",
    "c = v.copy(); a = c[mask]; a *= 2 if e > 0 else 3; c[mask] = a; c",
    "c = v.copy(); a = c[mask]; z = np.add(a, 1, out=a) if e > 99 else a; c[mask] = a; c",
    "c = v.copy(); a = c[mask]; z = np.add(a, 1, out=a) if e < 99 else a; c[mask] = a; c",
    "c = v.copy(); a = c[mask]; for _ in range(n): a += 1; c[mask] = a; c",
    "c = v.copy(); a = c[mask]; b = a * 2; a += 5; c[mask] = b; c",
    "c = v.copy(); a = c[mask]; a[...] = x; c[mask] = a; (c, a.sum())",
    "c = v.copy(); a = c[mask]; a[a > 0] = 0; c[mask] = a; c",
    "c = v.copy(); c[mask] = w[mask[::-1]]; c",
    "c = v.copy(); c[mask] = m[0][mask] + m[grid][:12]; c",
    "c = m.copy(); c.T[grid.T] = p[grid]; c",
    "c = i.copy(); c[mask] = v[mask]; c",
    "c = i.copy(); c[counts > 0] //= counts[counts > 0]; c",
    "c = v.copy(); c[c > 0] = -c[c > 0]; c[c > 0] = 5 * c[c > 0]; (c, c[c < 0].sum())",
    "c = v.copy(); k = c > 0; c -= 1; (c[k].sum(), c[c > 0].sum(), c[k], c[c > 0])",
    "(v[v > 0.0], v[v > 1.0], v[v > x], v[v > -x], v[w > x], v[v >= x])",
    "mask[mask] = False; mask",
    "v[mask] = v[mask][::-1]; v",
    "v[1:][mask[1:]] = v[:-1][mask[1:]]; v",
    "r = np.flatnonzero(mask); r[0] = 5; (v[mask], r, np.nonzero(mask), np.where(mask)[0] + 1)",
    "r = v; for k in range(n): r = np.append(r, k)[1:] + np.roll(r, k); r",
    'r = v; for k in range(n): r = np.pad(r[r > k - 2], 1, "edge"); r',
    "r = v; for k in range(n): r = np.repeat(np.convolve(r[r > -1], short), 2); r",
]


@pytest.mark.parametrize("source", TRAPS)
def test_masks_see_every_write(source):
    assert faults([source], functools.partial(operands, "float64")) == []


def test_elements_that_a_mask_skips_do_not_warn():
    def invert_positive(a):
        a[a > 0] = np.log(1 / a[a > 0])

    expected = np.arange(-50.0, 50.0)
    actual, jitted = expected.copy(), tracejit.jit(invert_positive, hot=0, strict=True)
    invert_positive(expected)
    with warnings.catch_warnings(record=True, action="always") as caught:
        jitted(actual)
    np.testing.assert_allclose(actual, expected, atol=1e-15)
    assert (jitted.stats().trace_runs, caught) == (1, [])


def test_elements_that_a_mask_skips_leave_gradients_finite():
    def loss(scale, a):
        return (scale * np.log(a[a > 0]) / scale**3).sum()

    a = np.arange(-5.0, 5.0)
    total = np.log(a[a > 0]).sum()
    assert tracejit.grad(loss)(2.0, a) == pytest.approx(-2 * total / 8)


@pytest.mark.no_jit_here("it only traces")
def test_masked_updates_and_totals_need_no_list_of_positions():
    def update(a, b):
        a[b > 0] += b[b > 0]
        return a[a < 1].mean()

    trace = trace_call(update, (np.ones(500), np.ones(500)), {}, Profile())
    eliminate_dead_code(trace.body)
    assert not {Op.GATHER, Op.SCATTER, Op.LOOP} & {node.op for node in walk(trace.body)}


@pytest.mark.exits("NumPy raises, or counts nothing in integers", case=["negative", "no hits"])
@pytest.mark.parametrize("case", ["some hits", "no hits", "negative"])
def test_bincount_under_a_mask(case):
    def tally(keys, weights, mask):
        bins = keys - 1
        return np.bincount(bins[mask], minlength=2), np.bincount(bins[mask], weights[mask])

    keys, weights = np.arange(40) % 7, np.arange(40) / 3
    mask = {"some hits": keys % 2 == 1, "no hits": keys < 0, "negative": keys < 3}[case]
    weights[~mask] = np.inf * (-1) ** keys[~mask]
    jitted, values = tracejit.jit(tally, hot=0), {"keys": keys, "weights": weights, "mask": mask}
    assert repr(outcome(jitted, values)) == repr(outcome(tally, values))
    body = trace_call(tally, tuple(values.values()), {}, Profile()).body
    eliminate_dead_code(body)
    assert not any(node.op is Op.GATHER for node in walk(body))
