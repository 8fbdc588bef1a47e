"""Dtypes that kernels do not handle give NumPy's results, as operands and as `dtype=`."""

import ast
import functools
import inspect
import warnings

import numpy as np
import pytest
from ops.cases import GROUPS
from ops.comparison import accepted, entries_used, faults, operands

import tracejit
from tracejit.ops.lowerings import COMPOSITES, PRIMITIVES

METRES = np.dtype(float, metadata={"unit": "m"})
HALVES = np.dtype((np.float64, [("low", "u4"), ("high", "u4")]))
DTYPES = {
    "object": np.dtype(object), "str": np.dtype("U5"), "bytes": np.dtype("S3"),
    "swapped": np.dtype(float).newbyteorder(), "metadata": METRES, "fields": HALVES,
    "int with metadata": np.dtype(int, metadata={"unit": "s"}), "record": np.dtype([("x", "f8")]),
    "subarray": np.dtype((float, 2)), "long double": np.dtype(np.longdouble),
    "timedelta": np.dtype("m8[s]"),
}  # fmt: skip
CASES = [source for _, group in GROUPS.values() for source in group]
#: Calls that pass a dtype `d`, where adding the keyword to a case of the table would not.
WITH_DTYPE = [
    "np.zeros((n, 2), d)", "np.empty(n, d).dtype.metadata", "np.ndarray(n, d).dtype.names",
    "np.empty_like(v, d).dtype.metadata", "m.astype(d)", "np.astype(m, d)", "e.astype(d)",
    "v.view(d)", "np.asanyarray(v, d)", "np.add(v, w, dtype=d)", "np.sqrt(v * v, dtype=d)",
    "np.ones_like(m, d)", "np.zeros(n, d)[1:].copy()", "np.ones(n, d) * 2", "np.arange(0, n, x, d)",
]  # fmt: skip


def _with_dtype(source):
    """The case with `dtype=d` as a keyword of its outermost call, if it is a call."""
    call = ast.parse(source.replace("; ", "\n")).body[0].value
    if "; " not in source and isinstance(call, ast.Call):
        call.keywords = [x for x in call.keywords if x.arg != "dtype"]
        call.keywords.append(ast.keyword("dtype", ast.Name("d")))
        yield ast.unparse(call)


def _and_dtype(dtype):
    return operands("float64") | {"d": dtype}


@functools.cache
def _dtype_calls():
    calls = [call for source in CASES for call in _with_dtype(source)]
    return WITH_DTYPE + accepted(calls, functools.partial(_and_dtype, np.dtype(float)))


def _cast(dtype, names):
    values = operands("float64")
    with warnings.catch_warnings(action="ignore"):
        return values | {name: values[name].astype(dtype) for name in names}


@pytest.mark.no_jit_here("it reads the table of lowerings")
def test_every_lowering_that_takes_a_dtype_is_given_one():
    table = PRIMITIVES | COMPOSITES
    taking = {key for key in table if "dtype" in inspect.signature(table[key]).parameters}
    assert taking - {key for source in _dtype_calls() for key in entries_used(source)} == set()


@pytest.mark.slow
@pytest.mark.parametrize("name", DTYPES)
def test_the_table_with_an_unusual_dtype_keyword(name):
    make = functools.partial(_and_dtype, DTYPES[name])
    # With a subarray dtype, NumPy leaves part of this one's result uninitialised.
    calls = [x for x in _dtype_calls() if name != "subarray" or "asfortranarray" not in x]
    assert [x for call in calls for x in faults([call], make, lowered=False)] == []


@pytest.mark.slow
@pytest.mark.parametrize("names", ["v m t ordered xyz", "w p s short i j"])
@pytest.mark.parametrize("name", [name for name in DTYPES if name != "subarray"])
def test_the_table_with_unusual_operands(name, names):
    """Half of the operands are unusual, so most calls meet a plain one too."""
    make = functools.partial(_cast, DTYPES[name], names.split())
    for _, group in GROUPS.values():
        affected = [
            source
            for source in accepted(group, make)
            if {getattr(x, "id", None) for x in ast.walk(ast.parse(source.replace("; ", "\n")))}
            & {*names.split()}
        ]
        assert faults(affected, make, lowered=False) == []


@pytest.mark.parametrize("name", ["object", "str", "metadata", "fields"])
def test_composites_that_cast(name):
    make = functools.partial(_and_dtype, DTYPES[name])
    calls = ["np.eye(n, dtype=d)", "np.identity(n, d)", "np.tri(n, dtype=d)", *WITH_DTYPE]
    assert faults(accepted(calls, make), make, lowered=False) == []


@pytest.mark.parametrize("dtype", [METRES, HALVES])
@pytest.mark.parametrize("source", ["v[1:].copy()", "v.dtype.names", "np.zeros(n, d)"])
def test_a_trace_for_the_plain_dtype_does_not_serve(source, dtype):
    def make(dtype):
        return {"n": 3, "v": np.ones(4, dtype)} if "v" in source else {"n": 3, "d": dtype}

    plain, unusual = (functools.partial(make, x) for x in (np.dtype(float), dtype))
    assert faults([source], unusual, lowered=False, earlier=plain) == []
    assert faults([source], plain, lowered=False, earlier=unusual) == []


@pytest.mark.parametrize("x", [1.0, -1.0])
def test_a_branch_keeps_equal_dtypes_apart(x):
    source = "k = d if v.sum() * x > 0 else np.dtype(float); np.zeros(2, k)"
    assert faults([source], lambda: {"v": np.ones(3), "x": x, "d": METRES}, lowered=False) == []


def test_an_equal_record_dtype_reuses_the_trace():
    jitted = tracejit.jit(lambda dtype: np.zeros(2, dtype), hot=0)
    for unit in ("f8", "f8", METRES):
        found = jitted(np.dtype([("x", unit, 2)])).dtype["x"].base
        assert found.metadata == np.dtype(unit).metadata
    assert jitted.stats().traces == 2


@pytest.mark.exits("NumPy raises", spec=["[('at', 'f8', -1)]", "{'names': 3}"])
@pytest.mark.parametrize("spec", ["[('at', 'f8', [2])]", "[('at', 'f8', -1)]", "{'names': 3}"])
def test_descriptions_of_records(spec):
    assert faults([f"np.zeros(n, {spec}).itemsize"], lambda: {"n": 3}, lowered=False) == []
