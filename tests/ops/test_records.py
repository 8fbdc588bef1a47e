"""Structured arrays and their records in kernels give what NumPy gives."""

import functools

import numpy as np
import pytest
from ops.comparison import entries_used, faults

import tracejit
from tracejit.frontend.calls.record_functions import FUNCTIONS

FIELDS = [
    ("ok", "?"), ("x", "f8"), ("k", "i2"), ("pos", "f4", 3), ("y", "f8"), ("at", "M8[s]"),
    ("name", "U2"), ("inner", [("a", "u1"), ("z", "c16")]), ("size", "i4"),
]  # fmt: skip


def table(shape, layout="packed", seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(FIELDS, align=layout != "packed")
    wide = np.zeros((*np.atleast_1d(shape), 2 if layout == "strided" else 1), dtype)
    p = wide[..., 0][::-1] if layout == "strided" else wide[..., 0].copy()
    for column in p["x"], p["y"], p["pos"], p["k"], p["size"], p["inner"]["z"]:
        column[...] = rng.normal(0, 9, column.shape)
    p["ok"], p["name"] = rng.random(shape) < 0.6, rng.integers(0, 99, shape)
    p["at"], p["inner"]["a"] = rng.integers(0, 10**9, shape), rng.integers(0, 9, shape)
    return p.view(np.recarray) if layout == "recarray" else p


def operands(layout="packed", size=19):
    rng = np.random.default_rng(1)
    return {
        "p": table(size, layout),
        "q": table(size, layout, seed=2),
        "g": table((3, size), layout),
        "pairs": np.array([(k, k / 2) for k in range(size)], "i4, f8"),
        "v": rng.normal(size=size),
        "i": rng.integers(-size, size or 1, size),
        "mask": np.arange(size) % 3 > 0,
        "n": 3,
        "x": 0.75,
    }


GROUPS = {
    "fields": [
        "p['x']", "p['x'] * q['y'] + p['k']", "p['pos']", "p['pos'][:, 1] * 2", "p['pos'].sum(1)",
        "p['inner']", "p['inner']['z'].imag + p['inner']['a']", "p['at']", "p['at'] - q['at']",
        "g['x'].T", "g['x'].reshape(-1)", "g['y'].ravel()", "g['pos'][0, 1].ravel()", "p['x'][i]",
        "p['y'][p['ok']].sum()", "np.where(p['ok'], p['x'], v)", "p[::2]['k'].max()",
        "np.ascontiguousarray(p['x'])", "p['x'] @ p['y']", "np.cumsum(p['size'])",
        "p['x'] is p['x']", "p['x'][:, None]",
        "(p.shape, g.size, g.ndim, len(g), g.nbytes, p.dtype)",
    ],
    "records": [
        "p[n]", "p[-1]['x']", "p[n]['pos']", "p[n]['pos'][2]", "g[1, n]['at']", "p[0][1]",
        "p[0][-1]", "p[n]['inner']", "p[n]['inner']['z']", "p['inner'][n]['a']", "len(pairs[0])",
        "a, b = pairs[n]; a + b", "p[1:]", "g[1]", "g.T", "g[:, None, 2]", "np.transpose(g)",
    ],
    "strings": [
        "p['name']", "p[n]['name']", "p['name'][1:] == '4'", "p['name'] != q['name']",
        "p[0]['name'] == '4'", "p['name'] == p[n]['name']", "p['name'][1] in ('1', '61')",
        "p['name'][mask] = 'é'; p", "p[0]['name'] = 'long'; p", "q['name'] = p['name']; q",
        "q[1]['name'] = p[2]['name']; q",
    ],
    "copies": [
        "p[mask]", "p[i]", "p[p['ok']]['x']", "g[:, i]", "g[g['ok']]", "p.copy()", "p[n].copy()",
        "np.zeros_like(g)", "np.empty_like(p[:0])", "np.zeros((n, 2), pairs.dtype)",
        "np.empty(0, [('a', 'f4'), ('b', 'i1', 2)])", "np.zeros(n, 'i1, f8')", "np.copy(pairs)",
        "np.array(pairs)", "np.asarray(pairs)", "np.concatenate([pairs, pairs[1:]])",
        "pairs.reshape(-1, 1)", "pairs.ravel()",
    ],
    "field stores": [
        "p['x'] = v; p", "p['y'] += p['x'] * x; p", "p['k'][mask] = n; p", "p['pos'] *= 2; p",
        "p['pos'] = [1, 2, x]; p", "p['ok'] = p['x'] > 0; p", "q['x'], q['y'] = q['y'], q['x']; q",
        "q['at'] += np.timedelta64(1, 'h'); q", "q['inner']['z'][i] = 1j; q", "g['x'][1:] = v; g",
        "np.add.at(g['size'][0], i, 1); g", "np.multiply(v, 2, out=g['y'][2]); g",
    ],
    "record stores": [
        "p[n]['x'] = x; p", "p[0]['k'] += 1; p", "p[1]['pos'] = v[:3]; p", "p[2]['pos'][1] = n; p",
        "p[0]['at'] = q[1]['at']; p", "p[4] = q[5]; p", "p[5], p[6] = p[6], p[5]; p",
        "p[7]['inner'] = (1, 2j); p", "q[1:] = q[:-1]; q", "q[mask] = p[mask]; q", "q[i] = p; q",
        "g[1] = p[0]; g", "g['inner'] = q['inner']; g", "pairs[n] = (n, x); pairs",
        "pairs[5:] = (1, 2); pairs", "pairs[pairs['f0'] == 1] = 0; pairs", "pairs[0][1] = 7; pairs",
    ],
}  # fmt: skip
ATTRIBUTES = [
    "p.x + q.y", "p[n].x", "p.inner.z", "p[n].inner.a", "p.size", "p[n].size", "p[p.ok].pos",
    "p.x = v; p", "p.y *= 2; p", "p[n].k += 1; p", "q[0].pos = x; q",
]  # fmt: skip
SORTS = ["np.sort(p, order='a')", "np.sort(p)", "p.sort(order=['b', 'a']); p"]
#: NumPy does these itself, and raises for most.
OTHERS = [
    "p['name'] == 'long'", "p[n]['name'] == b'4'", "p['name'] < '5'", "p[0]['name'] + 'a'",
    "p[0]['name'].upper()", "p['name'][i]", "p['name'] == '4\\0'", "p[0]['name'] = 5; p",
    "{p[0]['name']: 1}[p[0]['name']]", "np.sort(pairs, order='x')", "np.sort(pairs, order=[])",
    "p[['x', 'y']]", "p == q", "p[0].item()", "p.tolist()[0][1]",
    "np.sort(p, order='x')", "p.sort(order='k'); p", "p['inner'][mask]",
    "pairs[:] = p[['k', 'x']]; pairs", "p[['y', 'x']] = (1, 2); p", "np.append(pairs, pairs[0])",
    "p['w']", "p[0]['w']", "p[99]", "p[0][99]", "p[0][True]", "p[i + 99]", "p[mask[1:]]", "p + 1",
    "p.x", "p[0].x = 1; p", "p['x'] = v[1:]; p", "p[0]['k'] = 10**6; p",
    "p[0]['k'] = np.nan * x; p", "p[0]['x'] = v; p", "pairs[0] = (1, 2, 3); pairs",
    "pairs[0] = (1, 'a'); pairs", "pairs[:] = (i, v); pairs", "pairs[0] = [1, 2]; pairs",
    "p[0] = q[:2]; p", "p[1:] = q; p", "a, b, c = pairs[0]; a", "np.zeros(-n, p.dtype)",
    "np.zeros(2**59, p.dtype).size", "np.concatenate([p, pairs])", "p.sum()", "bool(pairs[0])",
    "p[i] = p[::-1]; p",
]  # fmt: skip


@pytest.mark.parametrize("name", GROUPS)
def test_calls_compile_whole_and_match_numpy(name):
    assert faults(GROUPS[name], operands) == []


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["aligned", "strided", "recarray"])
@pytest.mark.parametrize("name", GROUPS)
def test_other_layouts(name, layout):
    assert faults(GROUPS[name], functools.partial(operands, layout)) == []


def test_the_fields_of_a_recarray_are_attributes():
    assert faults(ATTRIBUTES, functools.partial(operands, "recarray")) == []


@pytest.mark.no_jit_here("it reads the table of lowerings")
def test_every_entry_has_a_case():
    sources = [*SORTS, *(source for group in GROUPS.values() for source in group)]
    used = {entry for source in sources for entry in entries_used(source)}
    assert FUNCTIONS.keys() - used == set()


@pytest.mark.slow
@pytest.mark.any_path("NumPy raises for an element of an empty array")
@pytest.mark.parametrize("name", ["fields", "copies", "field stores"])
def test_empty_arrays(name, monkeypatch):
    monkeypatch.setenv("TRACEJIT_INTERPRET", "1")
    assert faults(GROUPS[name], functools.partial(operands, size=0), lowered=False) == []


@pytest.mark.any_path("these are left to NumPy")
@pytest.mark.parametrize("layout", ["packed", pytest.param("recarray", marks=pytest.mark.slow)])
def test_other_calls_and_bad_arguments(layout, monkeypatch):
    monkeypatch.setenv("TRACEJIT_INTERPRET", "1")
    make = functools.partial(operands, layout)
    assert [x for source in OTHERS for x in faults([source], make, lowered=False)] == []


@pytest.mark.parametrize("values", [range(40), [1, 2], [0.0, -0.0, np.nan, 1.0], []], ids=str)
def test_sorting_with_and_without_ties(values, monkeypatch):
    def make():
        rng, size = np.random.default_rng(0), 40 if values else 0
        p = np.zeros(size, [("a", "f8"), ("b", "M8[D]"), ("c", "S1")])
        p["a"], p["c"] = rng.permutation(np.resize(values, size)), rng.integers(0, 2, size)
        p["b"] = rng.choice([-(2**63), 1, 2], size)
        return {"p": p}

    monkeypatch.setenv("TRACEJIT_INTERPRET", "1")
    assert faults(SORTS, make, lowered=False) == []


def test_packed_fields_as_arguments():
    def make():
        p = table((3, 7))
        return {"p": p, "x": p["x"][::-1], "pos": p["pos"], "at": p["at"][0]}

    sources = ["x * pos[..., 0]", "at[1:] - at[0]", "pos[1] += 1; pos", "x[1:] = x[:-1]; x.T"]
    assert faults(sources, make) == []


def _unusual(kind):
    dtype = np.dtype([("a", "f8"), ("b", "f8")])
    if kind == "misaligned":
        p = np.frombuffer(bytearray(16 * 9 + 1), dtype, offset=1)
    elif kind == "a view of some fields":
        p = np.ones(9, [("a", "f8"), ("hidden", "f8"), ("b", "f8")])[["a", "b"]]
    else:
        specs = {
            "read-only": dtype,
            "renamed": [("b", "f8"), ("a", "f8")],
            "swapped": [("a", ">f8"), ("b", "f8")],
            "objects": [("a", "f8"), ("b", "O")],
            "metadata": [("a", np.dtype("f8", metadata={"unit": "m"})), ("b", "f8")],
            "no width": [("a", "f8"), ("b", "f8"), ("c", "S0")],
            "titles": [(("b", "c"), "f8"), ("a", "f8")],
            "union": {"names": ["a", "b"], "formats": ["f8", "f8"], "offsets": [0, 0]},
        }
        p = np.zeros(9, specs.get(kind, dtype))
    p["a"] = np.arange(9)
    p.flags.writeable = kind != "read-only"
    others = {"a view of some fields": p.base, "no width": p[p.dtype.names[-1]]}
    return {"p": p, "other": others.get(kind)}


@pytest.mark.parametrize(
    "kind",
    ["misaligned", "a view of some fields", "read-only", "renamed", "swapped", "objects",
     "metadata", "no width", "titles", "union"],
)  # fmt: skip
def test_unusual_records_after_usual_ones(kind, monkeypatch):
    if kind not in ("union", "a view of some fields"):  # The rest differ only in their guards.
        monkeypatch.setenv("TRACEJIT_INTERPRET", "1")
    source = "p['b'][1:] = p['a'][:-1] * 2; p[0] = p[3]; (p['a'], p['b'] + 1)"
    make, earlier = functools.partial(_unusual, kind), functools.partial(_unusual, "usual")
    assert faults([source], make, lowered=False, earlier=earlier) == []


def test_new_records_have_the_dtype_object_of_their_source():
    dtype, plain = np.dtype("f8, i8"), lambda p, dtype: (p[p["f0"] > 0], np.zeros(2, dtype))
    jitted, p = tracejit.jit(plain, hot=0), np.ones(4, "f8, i4")
    for _ in range(2):
        picked, made = jitted(p, dtype)
        assert picked.dtype is p.dtype
        assert made.dtype is dtype


@pytest.mark.parametrize(
    "plain",
    [lambda p: p.dtype, lambda p: p[1:].copy().dtype, lambda p: np.zeros(2, "f8, i4").dtype],
)
def test_renaming_a_result_s_fields_does_not_reach_the_next_call(plain):
    jitted = tracejit.jit(plain, hot=0)
    for _ in range(3):
        found = jitted(np.ones(4, "f8, i4"))
        assert found.names == ("f0", "f1")
        found.names = "a", "b"


@pytest.mark.exits("a callee renames the fields")
def test_fields_that_are_renamed_in_mid_call():
    rename = functools.lru_cache(0)(setattr)  # The tracer cannot see through this.

    def run(p):
        before = p["a"].sum()
        rename(p.dtype, "names", ("b", "a"))
        return before, p["a"].sum()

    made = [np.array([(1, 2)] * 3, [("a", "f8"), ("b", "f8")]) for _ in range(2)]
    assert tracejit.jit(run, hot=0)(made[0]) == run(made[1]) == (3, 6)


def running(p):
    for k in range(1, len(p)):
        if p["ok"][k]:
            p["x"][k] += p[k - 1]["x"] * 0.5
        else:
            p[k]["x"] = p["y"][k]
    return p


def best_of(p):
    best = None
    for row in p:
        if row["ok"] and (best is None or row["x"] > best["x"]):
            best = row
    best["k"] = 99
    return p, best


def insertion_sort(p):
    for k in range(1, len(p)):
        moved = p[k].copy()
        while k and p[k - 1]["x"] > moved["x"]:
            p[k] = p[k - 1]
            k -= 1
        p[k] = moved
    return p


def thinning(p):
    while len(p) > 9:
        p = p[p["x"] > p["x"].min()] if len(p) % 2 else p[1:]
        p["y"] += 1
    return p


def tally(p):
    found = []
    for row in p:
        if row["name"] in ("4", "61") or row["x"] > 3:
            found.append((row["at"], row["k"]))
    return found


def chosen_column(p):
    column = p["x"]
    for k in range(len(p)):
        column = p["y"] if column[k] > 0 else p["x"]
        column[k] -= 1
    return p, column


@pytest.mark.parametrize("layout", ["packed", pytest.param("recarray", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "plain", [running, best_of, insertion_sort, thinning, tally, chosen_column]
)
def test_loops_over_records_are_native(plain, layout):
    jitted = tracejit.jit(plain, strict=True)
    assert repr(jitted(table(40, layout))) == repr(plain(table(40, layout)))
    assert (jitted.stats().compiled_calls, jitted.stats().exits) == (1, 0)


@pytest.mark.exits("an index runs off the end")
@pytest.mark.parametrize("layout", ["packed", "recarray"])
def test_an_exit_hands_records_to_python(layout):
    def run(p):
        rest, column = p, p["x"]
        for row in p[p["ok"]]:
            rest, column = rest[2:], column[1:]
            try:
                rest[0]["k"] = row["k"]
            except IndexError:
                return p, rest, column, row

    assert repr(tracejit.jit(run, hot=0)(table(19, layout))) == repr(run(table(19, layout)))


def test_statements_on_different_fields_share_a_loop():
    def step(p):
        p["x"] += p["y"] * 2
        p["y"] -= p["x"]

    assert str(tracejit.jit(step).explain(table(99))).count("array loop") <= 1
    jitted, p, q = tracejit.jit(step, hot=0), table(99), table(99)
    jitted(p), step(q)
    assert np.array_equal(p, q)


@pytest.mark.parametrize("layout", ["packed", "aligned"])
def test_a_gradient_with_respect_to_a_field(layout):
    def slopes(p):
        return tracejit.grad(lambda x, w: (x[1:] ** 2 * w[:-1]).sum())(p["x"], p["y"])

    p = table(9, layout)
    np.testing.assert_allclose(tracejit.jit(slopes, hot=0)(p), [0, *2 * p["x"][1:] * p["y"][:-1]])
