"""`datetime64` and `timedelta64` in kernels give what NumPy gives."""

import functools
import itertools
import types

import numpy as np
import pytest
from ops.comparison import accepted, entries_used, faults

import tracejit
from tracejit.frontend.model.profile import Profile
from tracejit.frontend.tracer import trace_call
from tracejit.ops.dates.functions import FUNCTIONS
from tracejit.passes.call_cost import plain_work

NAT, HIGHEST = -(2**63), 2**63 - 1
EXTREMES = [HIGHEST, -HIGHEST, HIGHEST - 5, 5 - HIGHEST, 2**62, -(2**62), 0, -1]


def operands(size=21, special=(NAT,), unit="s"):
    """Dates `t`, `u`, `day` and `grid`, and durations `d`, `e` and `whole`, which has no NaT."""
    rng = np.random.default_rng(0)

    def ticks(reach, special=special, shape=size):
        values = rng.integers(-reach, reach, shape) | 1
        places = rng.permutation(values.size)[: len(special)]
        values.flat[places] = special[: len(places)]
        return values

    return {
        "t": ticks(10**10).view(f"M8[{unit}]"),
        "u": ticks(10**10, shape=2 * size).view("M8[ms]")[::-2],
        "day": ticks(10**5).view("M8[D]"),
        "grid": np.asfortranarray(ticks(10**6, shape=(3, size))).view("M8[h]"),
        "ordered": np.sort(ticks(10**10).view(f"M8[{unit}]")),
        "d": ticks(10**6).view(f"m8[{unit}]"),
        "e": ticks(10**3).view("m8[m]"),
        "whole": ticks(10**6, [x for x in special if x != NAT]).view("m8[s]"),
        "k": ticks(9, ()).astype(np.int32),
        "v": np.where(rng.random(size) < 0.1, np.nan, rng.normal(0, 99, size)),
        "i": rng.integers(-size, size or 1, size),
        "mask": np.arange(size) % 3 > 0,
        "now": np.datetime64("2024-02-29T13:45"),
        "step": np.timedelta64(7, "h"),
        "n": 3,
        "x": 0.3,
    }


HOUR = "np.timedelta64(1, 'h')"
GROUPS = {
    "sums": [
        "t + d", "e + day", "t - u", "day - e", "d - e", "t - now", "now + d", "grid - t", "-d",
        "+d", "abs(d)", "now + step", "now - t[1]", "np.add(d, step)", "np.subtract(t, day)",
        "t - np.datetime64('2020-01')", "np.negative(e)", "np.positive(e)", "np.absolute(e)",
    ],
    "products": [
        "d * k", "n * d", "d * 3", "d * v", "x * e", "d / k", "d // 7", "d / x", "d // x", "d / e",
        f"d / {HOUR}", f"whole // {HOUR}", "whole // step", "whole[0] // step", "step // step + n",
        "d % e", "d % step", "step * n", "step / n", "d[1] / step", "k * step",
        "np.multiply(mask, d)", "np.divide(step, d)", "np.floor_divide(whole, whole[::-1])",
        "np.remainder(step, d)",
    ],
    "comparisons": [
        "t < u", "t <= t", "u > day", "t >= now", "t == t", "now != t", "d == d[::-1]", "d < e",
        "t[0] < now", "np.isnat(t)", "np.isnat(step)", "np.isnan(d)", "np.isfinite(t)",
        "np.minimum(t, u)", "np.maximum(t, now)", "np.fmin(d, e)", "np.fmax(d, e)",
        "np.clip(t, now, u)", "d.clip(-step, step)", "np.where(mask, t, day)",
        "max(now, t[0], u[1])", "np.less(d, e)", "np.less_equal(d, e)", "np.greater(d, e)",
        "np.greater_equal(d, e)", "np.equal(d, e)", "np.not_equal(d, e)", "1 if d[0] else 2",
    ],
    "casts": [
        "t.astype('M8[D]')", "day.astype('M8[us]')", "t.astype('M8[M]')", "day.astype('M8[Y]')",
        "t.astype('M8[M]').astype('M8[D]')", "d.astype('m8[15m]')", "grid.astype('M8[W]')",
        "t.astype(int)", "d.astype(float)", "d.astype(np.int32)", "d.astype(bool)", "t.view('i8')",
        "k.astype('m8[s]')", "v.astype('m8[ms]')", "i.view('M8[D]')", "t.astype(t.dtype)",
        "t.astype(t.dtype, copy=False)", "now.astype('M8[D]')", "np.datetime64(now, 'M')",
        "np.timedelta64(n, 'D')", "np.timedelta64(k[0], 's')", "np.asarray(t)", "np.array(t)",
        "np.asarray(t, 'M8[h]')", "np.array([now, t[0]])",
        "np.array(['2001-02-03', 'NaT'], 'M8[D]')",
    ],
    "elements": [
        "t[2]", "t[1:]", "t[i]", "d[mask]", "grid[1]", "grid.T", "grid[:, None, 2]", "len(t)",
        "(t.shape, grid.size, grid.ndim, t.dtype, now.dtype)", "np.zeros(n, 'm8[s]')",
        "np.empty((n, 0), t.dtype)", "np.zeros_like(d)", "np.zeros_like(t, float)",
        "np.empty_like(t[:0])", "np.full(n, now)", "np.full(n, 'NaT', 'M8[D]')",
        "np.full_like(t, now)", "t.copy()", "np.copy(grid)", "grid.ravel()", "np.ravel(t)",
        "grid.flatten()", "t.reshape(-1, 1)", "np.reshape(t, (1, -1))", "grid.transpose()",
        "np.transpose(grid)", "np.swapaxes(grid, 0, 1)", "grid.swapaxes(0, 1)", "np.flip(t)",
        "np.expand_dims(t, 0)", "np.roll(t, n)", "np.tile(d, 2)", "np.repeat(d, 2)", "d.repeat(2)",
        "np.take(t, i)", "t.take(i)", "np.concatenate([t, u, [now]])", "np.stack([t, day], 1)",
    ],
    "reductions": [
        "t.min()", "np.min(grid, 0)", "np.amin(d)", "t.max()", "np.max(grid, axis=1)", "np.amax(d)",
        "whole.max()", "d[mask].max()", "np.ptp(t)", "t.argmin()", "np.argmin(d)", "t.argmax()",
        "np.argmax(whole)", "d.sum()", "np.sum(whole)", "whole.mean()", "np.mean(grid - now, 0)",
        "d.cumsum()", "np.cumsum(whole)", "np.diff(t)", "np.diff(grid, axis=0)",
        "np.searchsorted(ordered, t)", "ordered.searchsorted(now, 'right')",
        "np.searchsorted(ordered, ordered[-1])",
    ],
    "stores": [
        "t += e; t", "d *= n; d", "u[mask] = day[mask]; u", "day[1:3] = t[:2]; day",
        "t[0] = now; t", "t[i] = now; t", "t[mask] = 'NaT'; t", "e[2] = 5; e", "e.fill(step); e",
        "day += step; day", "np.less(d, e, out=mask)", "grid[0] -= step; grid",
    ],
}  # fmt: skip
SOURCES = [source for group in GROUPS.values() for source in group]
#: NumPy raises for each of these, or warns, in some version.
BAD = [
    "t + u", "t * 2", "d - t", "t < d", "t == k", "d ** 2", "d // e", "d / 0", "d // (k * 0)",
    "d % (e * 0)", "d * np.inf", "d * 1e300", "d + 1", "t - k", "d > 0", "d * 2**70", "t.sum()",
    "e + np.timedelta64(1, 'M')", "t.astype('M8[x]')", "np.datetime64('2023-02-29')", "t[99]",
    "np.datetime64(x, 's')", "np.datetime64(n)", "t[0] = x; t", "t[0] = step; t", "k += d; k",
    "np.where(mask, t, d)", "t[:0].max()", "d[:0].mean()", "now[0]", "len(now)", "float(now)",
    "t.astype('M8[as]')", "d.astype('m8[M]')", "t.astype('m8[h]')", "np.isnat(v)",
    "t > np.datetime64('NaT')", "np.timedelta64(2) * d[0]", "d + np.timedelta64(2)", "t > '2001'",
    "a = t.min(); (a in [a], [a] == [a])",
]  # fmt: skip


@pytest.mark.parametrize("name", GROUPS)
def test_calls_compile_whole_and_match_numpy(name):
    assert faults(GROUPS[name], operands) == []


def test_sorting_goes_through_integers():
    assert faults(["np.sort(t)", "np.sort(grid, 0)"], operands, lowered=False) == []


@pytest.mark.no_jit_here("it reads the table of lowerings")
def test_every_entry_has_a_case():
    used = {entry for source in [*SOURCES, "np.sort(t)"] for entry in entries_used(source)}
    assert FUNCTIONS.keys() - used == set()


@pytest.mark.slow
@pytest.mark.any_path("NumPy finishes the calls that overflow or have nothing to reduce")
@pytest.mark.parametrize("name", GROUPS)
@pytest.mark.parametrize("given", [{"size": 0}, {"special": [*EXTREMES, NAT]}], ids=str)
def test_empty_and_extreme_operands(name, given, monkeypatch):
    monkeypatch.setenv("TRACEJIT_INTERPRET", "1")
    make = functools.partial(operands, **given)
    assert [x for source in GROUPS[name] for x in faults([source], make, lowered=False)] == []


@pytest.mark.any_path("from NumPy 2.5 these raise")
@pytest.mark.parametrize("source", ["t + d", "d * k", "t.astype('M8[ns]')", "t.astype('M8[D]')"])
def test_overflow_in_a_kernel(source):
    assert faults([source], functools.partial(operands, special=EXTREMES), lowered=False) == []


@pytest.mark.any_path("most of these are left to NumPy")
def test_bad_arguments_raise_or_warn_as_in_numpy(monkeypatch):
    monkeypatch.setenv("TRACEJIT_INTERPRET", "1")
    assert [x for source in BAD for x in faults([source], operands, lowered=False)] == []


@pytest.mark.parametrize("unit", ["Y", "M", "W", "D", "h", "ns", "10s"])
def test_changes_of_unit(unit, monkeypatch):
    monkeypatch.setenv("TRACEJIT_INTERPRET", "1")
    targets = ["Y", "M", "W", "D", "s", "7m"]
    sources = [f"{name}.astype('{kind}8[{to}]')" for name, kind in ("tM", "dm") for to in targets]

    def make():
        ticks = np.append(np.arange(-900, 900) * (10**15 + 7 if unit == "ns" else 97), NAT)
        return {"t": ticks.view(f"M8[{unit}]"), "d": ticks.view(f"m8[{unit}]")}

    assert faults(accepted(sources, make), make, lowered=False) == []


def test_the_calendar_day_by_day():
    def months_and_back(days):
        months = days.astype("M8[M]")
        return months, months.astype("M8[D]"), days.astype("M8[Y]")

    starts = -(10**12), -719_600, 0, 10**12
    days = np.add.outer(starts, np.arange(146_100)).view("M8[D]")
    jitted = tracejit.jit(months_and_back, strict=True)
    assert all(map(np.array_equal, jitted(days), months_and_back(days)))


def test_a_trace_serves_one_unit():
    make = functools.partial(operands, unit="ms")
    assert faults(["t + step"], make, lowered=False, earlier=operands) == []
    seconds, hours = (functools.partial(dict, a=np.timedelta64(1, unit)) for unit in "sh")
    assert faults(["a + a"], seconds, lowered=False, earlier=hours) == []


def test_the_clock_is_read_in_each_call():
    jitted = tracejit.jit(lambda: np.datetime64("now"), hot=0)
    assert np.datetime64("now") <= jitted() <= np.datetime64("now")
    assert "now" in str(jitted.trace())


def sessions(times, gap):
    starts, longest, previous = 0, np.timedelta64(0, "s"), times[0]
    for time in times:
        if np.isnat(time):
            continue
        starts += time - previous > gap
        longest, previous = max(longest, time - previous), time
    return starts, longest, previous


def schedule(times, gap):
    due, k = np.empty_like(times), 0
    moment = np.datetime64("2020-01-31T00:00:00")
    while k < len(due):
        due[k], moment, k = moment, moment + gap * (k % 3), k + 1
    return due


def halves(times, gap):
    while len(times) > 2:
        times = times[1::2] + gap if len(times) % 3 else times[1:]
    return times


CLOCK = types.SimpleNamespace()


def ticking(times, gap):
    CLOCK.now = times[0]
    for time in times:
        CLOCK.now += gap if time > CLOCK.now else -gap
    return CLOCK.now


@pytest.mark.parametrize("plain", [sessions, schedule, halves, ticking])
def test_loops_over_dates_are_native(plain):
    jitted, given = tracejit.jit(plain, strict=True), operands(200)
    arguments = given["ordered"], given["step"]
    assert repr(jitted(*arguments)) == repr(plain(*arguments))
    assert (jitted.stats().compiled_calls, jitted.stats().exits) == (1, 0)


@pytest.mark.exits("an index runs off the end")
def test_an_exit_hands_dates_to_python():
    def run(times, seen):
        later, last = times + np.timedelta64(1, "D"), times[0]
        for k in itertools.count():
            try:
                last = later[k]
            except IndexError:
                seen.append(later)
                return later, last

    times, seen = operands()["t"], []
    later, last = tracejit.jit(run, hot=0)(times, seen)
    assert later is seen[0]
    assert repr((later, last)) == repr(run(times, []))


@pytest.mark.no_jit_here("it reads the cost model")
def test_an_operator_counts_as_one_call_of_numpy():
    def work(a):
        return plain_work(trace_call(lambda a: a - a, (a,), {}, Profile()).body)

    assert work(np.zeros(8, "M8[s]")) == work(np.zeros(8))
