"""Running many NumPy expressions in one jitted function, and comparing with plain NumPy."""

import ast
import cmath
import math
import operator
import warnings

import numpy as np

import tracejit
from tracejit.frontend.model.profile import Profile
from tracejit.frontend.tracer import trace_call
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op

#: The globals of the cases. A module of tests may add to them for its own.
SCOPE = {"np": np, "math": math, "cmath": cmath, "operator": operator}
LAYOUTS = ("C", "F", "strided")
#: One source handed the call to Python, so the others have not been tested in compiled code.
_UNFINISHED = "unfinished"
_EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -2.5, 1.0]


def _numbers(rng, shape, dtype, edges):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        values = rng.integers(-6 if dtype.kind == "i" else 1, 9, shape).astype(dtype)
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
    else:
        values = rng.normal(0, 2, shape) + (
            1j * rng.normal(0, 2, shape) if dtype.kind == "c" else 0
        )
        values, special = values.astype(dtype), _EDGES
    if edges:
        places = rng.permutation(values.size)[: len(special)]
        values.flat[places] = np.array(special, dtype)[: len(places)]
    return values


def _laid_out(array, layout):
    if layout != "strided":
        return np.array(array, order=layout)
    wide = np.zeros([2 * size + 1 for size in array.shape], array.dtype)
    view = wide[(slice(1, None, 2),) * array.ndim][::-1]
    view[...] = array
    return view


def operands(dtype, layout="C", edges=False, rows=5, columns=19):
    """The values that expressions refer to by name."""
    rng, matrix = np.random.default_rng(0), (rows, columns)
    shapes = {
        "v": columns, "w": columns, "short": 4, "m": matrix, "p": matrix, "s": (rows, rows),
        "t": (2, *matrix), "xyz": (rows + 1, 3),
    }  # fmt: skip
    arrays = {name: _numbers(rng, shape, dtype, edges) for name, shape in shapes.items()}
    reach = max(min(matrix), 1)
    arrays |= {
        "ordered": np.sort(_numbers(rng, columns, dtype, False)),
        "i": rng.integers(-reach, reach, columns),
        "counts": rng.integers(0, reach, columns),
        "j": rng.integers(0, reach, matrix),
        "mask": rng.permutation(columns) < 0.6 * columns,
        "grid": rng.permutation(rows * columns).reshape(matrix) < 0.63 * rows * columns,
    }
    found = {name: _laid_out(array, layout) for name, array in arrays.items()}
    return found | {"e": arrays["short"][3], "n": 3, "x": 0.75}


def function_of(sources, names):
    """A function that returns the value of each source: statements, then an expression.

    If one of the names is `turns`, all this is in a loop, and returns after so many.
    """
    lines = []
    for k, source in enumerate(sources):
        *statements, last = source.split("; ")
        lines += [f"    {line}" for line in (*statements, f"result{k} = {last}")]
    lines.append(f"    return ({''.join(f'result{k}, ' for k in range(len(sources)))})")
    if "turns" in names:
        lines[-1] = f"    if turn == turns: {lines[-1]}"
        lines = ["    for turn in range(turns + 1):", *(f"    {line}" for line in lines)]
    lines.insert(0, f"def run({', '.join(names)}):")
    scope = dict(SCOPE)
    exec(compile("\n".join(lines), "<cases>", "exec"), scope)
    return scope["run"]


def outcome(function, values):
    """The results or the exception, and the kinds of warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*values.values())
        except Exception as error:
            result = error
    return result, {(w.category, str(w.message).partition(" encountered")[0]) for w in caught}


def _description(value, values):
    if not isinstance(value, np.ndarray):
        return {
            "type": type(value),
            "dtype": value.dtype if isinstance(value, np.generic) else None,
        }
    arrays = {name: x for name, x in values.items() if isinstance(x, np.ndarray)}
    moving = [axis for axis in range(value.ndim) if value.shape[axis] > 1 and value.size]
    return {
        "dtype": (value.dtype, value.dtype.names, value.dtype.metadata),
        "shape": value.shape,
        "writeable": value.flags.writeable,
        "order": sorted(moving, key=lambda axis: -abs(value.strides[axis])),
        "contiguous": (value.flags.c_contiguous, value.flags.f_contiguous),
        "views": [name for name, x in arrays.items() if np.shares_memory(value, x)],
        "is": [name for name, x in arrays.items() if value is x],
    }


def _same_values(expected, actual):
    if hasattr(expected, "toarray"):  # A sparse matrix
        expected, actual = expected.toarray(), actual.toarray()
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.dtype.kind in "OVmM":  # Here 1 equals True, and NaN or NaT does not equal itself.
        return repr(expected.tolist()) == repr(actual.tolist())
    if expected.dtype.kind not in "fc":
        return np.array_equal(expected, actual)
    tolerance = float(np.finfo(expected.dtype).eps) * (4 if expected.dtype == np.float16 else 64)
    with np.errstate(all="ignore"):
        scale = min(float(np.abs(expected[np.isfinite(expected)]).max(initial=0)), 16)
        close = np.isclose(actual, expected, tolerance, tolerance * scale, equal_nan=True)
    return close.all()


def _difference(expected, actual, given, passed):
    if type(expected) is not type(actual):
        return f"expected {expected!r}, got {actual!r}"
    if isinstance(expected, Exception):
        return None if str(expected) == str(actual) else f"expected {expected!r}, got {actual!r}"
    if isinstance(expected, tuple | list):
        if len(expected) != len(actual):
            return f"expected {len(expected)} items, got {len(actual)}"
        found = (_difference(*pair, given, passed) for pair in zip(expected, actual, strict=True))
        return next(filter(None, found), None)
    wanted, found = _description(expected, given), _description(actual, passed)
    for key in wanted:
        if wanted[key] != found[key]:
            return f"{key}: expected {wanted[key]}, got {found[key]}"
    return None if _same_values(expected, actual) else f"expected {expected!r}, got {actual!r}"


def _fault(sources, make, lowered, earlier, key):
    given, passed = make(), make()
    plain = function_of(sources, given)
    jitted = tracejit.jit(plain, hot=0)
    if earlier is not None:
        outcome(jitted, earlier())
    expected, due = outcome(plain, given)
    actual, warned = outcome(jitted, passed)
    if difference := _difference(expected, actual, given, passed):
        return difference
    if key is not None and key(expected) != key(actual):
        return f"expected exactly {expected!r}, got {actual!r}"
    if difference := _difference(list(given.values()), list(passed.values()), given, passed):
        return f"an argument: {difference}"
    if warned - due or (due - warned and len(sources) == 1):
        return f"expected the warnings {due}, got {warned}"
    stats = jitted.stats()
    if any("the compiler failed" in reason for row in stats.rows for reason in row.reasons):
        return f"the compiler failed: {[row.reasons for row in stats.rows]}"
    if not lowered:
        is_finished = stats.trace_runs > stats.exits
        return None if is_finished or len(sources) == 1 else _UNFINISHED
    if (stats.trace_runs, stats.breaks, stats.fallbacks, stats.exits) != (1, 0, 0, 0):
        return (
            f"it did not run compiled: {[row.reasons for row in stats.rows]}, {stats.exits} exits"
        )
    nodes = walk(trace_call(plain, tuple(make().values()), {}, Profile()).body)
    if any(node.op is Op.PYTHON and node.why for node in nodes):
        return "a library call stood in for the lowering"
    return None


def faults(sources, make, lowered=True, earlier=None, key=None):
    """How the jitted sources differ from NumPy on the operands from `make()`.

    With `lowered`, all must also run in compiled code, with no call into NumPy. Without,
    sources that leave compiled code are split off, so that the rest still run in it.
    With `earlier`, a call on those operands comes first, and its trace may be used again.
    With `key`, the results must also be equal by that function.
    """
    if not sources or not (fault := _fault(sources, make, lowered, earlier, key)):
        return []
    if len(sources) > 1:
        half = len(sources) // 2
        parts = sources[:half], sources[half:]
        found = [fault for part in parts for fault in faults(part, make, lowered, earlier, key)]
        if found or fault is _UNFINISHED:
            return found
    return [f"{' | '.join(sources)}: {fault}"]


def accepted(sources, make):
    """The sources for which NumPy raises no exception."""
    values = make()
    return [
        source
        for source in sources
        if not isinstance(outcome(function_of([source], values), make())[0], Exception)
    ]


def entries_used(source):
    """The keys, as the table of lowerings has them, of the calls in a case."""
    scope = dict(SCOPE)
    for node in ast.walk(ast.parse(source.replace("; ", "\n"))):
        if isinstance(node, ast.Subscript) and ast.unparse(node.value) in ("np.mgrid", "np.ogrid"):
            yield type(np.mgrid).__getitem__
        if isinstance(node, ast.Call):
            try:
                function = eval(ast.unparse(node.func), scope)
            except NameError:
                yield np.ndarray, node.func.attr
            else:
                is_method = isinstance(getattr(function, "__self__", None), np.ufunc)
                yield (np.ufunc, function.__name__) if is_method else function
