"""Write docs/coverage.md from the table of lowerings: `python -m tools.coverage`."""

# ruff: noqa: E501  A row of a Markdown table cannot be wrapped.

from __future__ import annotations

import builtins
import importlib
import inspect
import operator
import pathlib
import textwrap
from typing import Any

import numpy as np

from tracejit.frontend.calls.record_functions import FUNCTIONS as RECORDS
from tracejit.ir.arraylikes.kinds import KINDS, Kind
from tracejit.ops.arraylikes.steps import Attribute, Named
from tracejit.ops.dates.functions import FUNCTIONS as DATES
from tracejit.ops.lowerings import COMPOSITES, NAMED_COMPOSITES, PRIMITIVES
from tracejit.ops.scipy_library.families import FAMILIES

PAGE = pathlib.Path(__file__).parent.parent / "docs" / "coverage.md"

_TITLES = {
    "creation": "New arrays, copies and casts",
    "making": "Ranges, grids and special matrices",
    "views": "Views and shapes",
    "reshaping": "Views and shapes",
    "shaping": "Views and shapes",
    "joining": "Joining, splitting, repeating and padding",
    "indexing": "Chosen elements",
    "picking": "Chosen elements",
    "searching": "Searching and counting",
    "counting": "Searching and counting",
    "elementwise": "Functions of each element",
    "arithmetic": "Functions of each element",
    "statistics": "Reductions",
    "scans": "Running totals and differences",
    "products": "Products and norms",
    "algebra": "Products and norms",
    "einsum": "Products and norms",
    "fourier": "In a loop: Fourier transforms",
    "sorting": "In a loop: sorting and quantiles",
    "moments": "In a loop: covariances, fits and decompositions",
    "decompositions": "In a loop: covariances, fits and decompositions",
    "numbers": "Python's numbers",
    "python_math": "Python's numbers",
    "complex_math": "Python's numbers",
}

_INTRODUCTION = """\
# NumPy coverage

<!-- Written by `python -m tools.coverage`. Edit that script, not this page. -->

A call of a NumPy function gives NumPy's result in one of three ways. `f.explain(*args)` says
which, by source line.

| Way | When | Cost |
|---|---|---|
| Lowered, which means compiled | The function and its arguments are listed below. | It is fused with the code around it. |
| Library call | Any other pure function or argument. | NumPy runs it between two kernels. It is no graph break, but a loop around it stays in Python. |
| Handed to CPython | NumPy would raise or warn, or the data are unusual (see below). | Python finishes the call. It counts in `f.stats().exits`. |

Kernels handle bool, all integers, float16, float32, float64, complex64 and complex128, in any
memory order; and also [records](#records) and [dates](#dates-and-durations).

## Always lowered

- Every operator, and every ufunc of one result, with `out`, `where` and `dtype`; also `np.divmod`.
- The ufuncs of `scipy.special`, unless they could raise or warn: under SciPy's `errstate`, or `yn`
  with a float order. Those, and other packages' ufuncs, are called from Python, so that an error
  comes at the right operation.
- Indexing with integers, slices, `None`, `...`, integer arrays and masks, to read, write and
  update. With a cheap elementwise `f`, `a[m] = f(b[m])`, `a[m] += x` and `f(a[m]).sum()` run under
  the mask, without packing the elements.

## Lowered only in a loop

Some functions are lowered only inside a loop, and are library calls elsewhere: those under the
headings "In a loop", `histogram2d`, and `linalg.inv`, `det`, `solve` and `cholesky`. The loop calls
NumPy's own compiled routine, so the bits and the order of ties are NumPy's. The exceptions are
`linalg.pinv`, `matrix_power` and `multi_dot`, which use `@` and so may reorder sums.
For random numbers, see [limits](limits.md#appends-and-random-draws).

Of `scipy.linalg`, a loop calls LAPACK directly for `solve_banded`, `solve_triangular`, `cho_solve`,
`lu_solve`, `lu_factor` and, before SciPy 1.18, `cho_factor`. That needs a single matrix, and no
`overwrite_` option. Some 200 other functions of SciPy's `fft`, `linalg`, `ndimage`, `signal`,
`stats` and more are library calls; `tracejit/frontend/calls/pure_scipy.py` lists them.

## Arguments that are not lowered

| Function | A library call for | Handed to CPython for |
|---|---|---|
| `sum`, `prod`, `var`, `einsum`, `convolve` | float16 | |
| `min`, `max`, `argmin`, `argmax`, `searchsorted` | Complex numbers | |
| `searchsorted`, `interp` | Many keys, but a table over 256 times as long | An unsorted table |
| `digitize` | | Decreasing bins |
| `bincount`, `einsum`, `convolve`, `correlate`, `interp`, `vdot` | | A result that is not finite, of which NumPy gives no warning |
| `dot`, `inner`, `tensordot`, `linalg.norm` with no axis | | The same, in versions of NumPy whose `dot` gives no warning, such as 2.0 |
| `einsum` | A result that is a view | |
| `convolve`, `correlate` | A kernel of over 512 elements | |
| `histogram` | Bins chosen by name; weights with uneven bins, or not in float64 | All values equal, with no `range` |
| `pad` | Modes other than constant, edge, wrap, reflect and symmetric; a border wider than the array | |
| `gradient` | Uneven spacing | |
| `round` | Complex numbers, float16; a matrix of integers to negative decimals | |
| `linalg.norm` | Norms that need singular values, but for that of one matrix in a loop | |
| `np.fft`, sorts, quantiles, `cov` | A matrix of 131,072 elements or more, whose rows a library call shares among threads | |
| `sort`, `argsort` | `kind="heapsort"` | |
| `median`, `percentile`, `quantile` | Rows of over 4,096 elements; float16; several quantiles along an axis; methods other than linear, lower, higher and nearest | A quantile next to an infinity, or among zeros of both signs |
| `unique`, `cov`, `corrcoef`, `polyfit` | Complex numbers; for `polyfit`, float32 or a degree over 12 | |
| `np.linalg` | In NumPy 2.0, all that needs `svd`, `qr` or `lstsq`; before 2.5, `eig` and `eigvals` of a real matrix; `qr` of a stack; `multi_dot` of other than three matrices | An empty matrix, or one with NaN |
| `math`, with `fma` from Python 3.13, and `cmath` | `sumprod`; `hypot` and `dist` of over 8 coordinates; `fsum` of a list whose length varies | Most operands and results that are not finite; integers past 64 bits |
| `concatenate` and the stacks | A list whose length varies | |
"""


_CALLBACKS = """\
## Functions that call your code

| Lowered, with your function inlined | Left to NumPy |
|---|---|
| `np.vectorize`, with `otypes`, `excluded` and `signature` | `cache=True`; lists as arguments, unless there is a `signature` |
| `np.apply_along_axis`, `np.piecewise`, `np.fromfunction` | |
| `np.nditer` in a `for` loop or with `iternext`, with `op_flags`, `order`, `with` and `multi_index` | Other flags; negative strides in order `"K"` |

Except under `fromfunction` and `nditer`, your function must have no side effects and must compile
completely. Otherwise the call is a graph break. Have it return one type: NumPy takes the dtype from
the first result, so CPython takes over if that is `0` and a later one may be `0.5`.
"""

_SCIPY = """\
## SciPy

These follow SciPy's formulas, and call its own special functions. `logsumexp` and the
distributions need SciPy 1.15 or later.

| Lowered | Limits |
|---|---|
| {special} | Arrays of float32, float64 or int64; no `return_sign`. A negative weight `b` hands the call to CPython. |
| `A @ x`, `x @ A`, `A.dot(x)`, and `A * x` for a matrix class | `A` is CSR, CSC, COO or DIA, and `x` a dense vector or matrix. CSR products are threaded, and CSC ones from 16 dense columns. A result that is not finite hands the call to CPython. |
| `A.shape`, `A.ndim`, `A.dtype`, `A.T` | No transpose of DIA, and so no `x @ A` |
| `A.nnz`, `A.diagonal()`, `-A`, `2 * A` | CSR and CSC; the last two in double precision |

A distribution of `scipy.stats` may be frozen, before the call or in it. Its shape parameters must be
float64 or integers, and so must counts and the arguments of `ppf` and `isf`.

| Distributions | Methods |
|---|---|
{families}
| `expon norm uniform` | Also `rvs`, with the stream unchanged |
| `multivariate_normal` | `logpdf pdf`. A singular covariance hands the call to CPython. |
"""

_RECORDS = """\
## Records

Structured arrays and recarrays are compiled, whether packed or aligned. A field of numbers or dates
is an ordinary array, so all of this page applies to it. Sub-array and nested fields count too.

| Lowered | Examples |
|---|---|
| Reading and writing fields | `p["x"] += dt * p["vx"]`, `p[i]["n"] += 1`, `rec.x`, `rec[i].x = 0` |
| Loops over records | `for hit in hits`, `for t, value in pairs`, `best = hit` |
| Slices, masks and index arrays | `p[1:]`, `p[p["alive"]]`, `table[keys]` |
| Storing records, or a tuple | `p[i] = q[j]`, `p[mask] = q[:n]`, `p[i] = (x, 1)` |
| Testing and storing strings of up to 128 bytes | `p["side"] == b"B"`, `row["state"] in ("S", "I")`, `row["state"] = "R"` |
| Functions, with no optional argument but a sort's `order` | {} |

NumPy does all else with strings, picks several fields at once, compares and casts records, and
copies those of over 256 bytes. A dtype that holds objects or metadata stays in Python.
"""

_DATES = """\
## Dates and durations

`datetime64` and `timedelta64` are compiled in any unit, as arrays and as scalars, with NaT. So are
their operators, indexing, and these:

{}

NumPy handles strings that are not constants, `datetime` objects, business days, and casts between
durations in months and in days. CPython is handed a call that divides by a zero duration, gives NaT
to `//`, or overflows where NumPy would raise or warn.
"""


_ARRAY_LIKES = """\
## Array-likes

See [masked arrays, pandas and xarray](array-likes.md). Each class also takes the ufuncs of one
result. A `DataFrame` has `len`, and reading and assigning a column. A `Dataset` has its variables,
and a `DataArray` its coordinates, by item or attribute. Reductions take `axis` and `keepdims` for a
masked array, and `dim` for a `DataArray`; `var` and `std` take `ddof`.

| Class | Operators | Attributes and methods | Functions |
|---|---|---|---|
"""
_ALIASES = {"numpy.ma": "np.ma", "xarray": "xr"}
_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "and_": "&", "or_": "|", "xor": "^", "invert": "~", "lt": "< == >", "iadd": "+= -= *= /=",
    "getitem": "a[key]", "setitem": "a[key] = x",
}  # fmt: skip


def _name(key: Any) -> str:
    if isinstance(key, tuple):
        return f"{key[0].__name__}.{key[1]}"
    if key is type(np.mgrid).__getitem__:
        return "np.mgrid`, `np.ogrid"
    for prefix, module in (
        ("np.", np),
        ("np.linalg.", np.linalg),
        ("np.fft.", np.fft),
        ("", builtins),
    ):
        if getattr(module, key.__name__, None) is key:
            return prefix + key.__name__
    return f"{key.__module__.lstrip('_').replace('numpy', 'np')}.{key.__name__}"


def _arguments(key: Any, lowering: Any) -> str:
    """The optional arguments that the lowering takes by name."""
    parameters = [*inspect.signature(lowering).parameters.values()][key in PRIMITIVES :]
    optional = (x for x in parameters if x.default is not x.empty and x.kind != x.POSITIONAL_ONLY)
    return ", ".join(f"`{parameter.name}`" for parameter in optional)


def _section(title: str, rows: dict[str, list[str]]) -> str:
    lines = [f"## {title}", ""]
    if plain := rows.pop("", None):
        lines += [textwrap.fill(", ".join(sorted(plain)) + ".", 100), ""]
    if rows:
        lines += ["| Functions | Optional arguments |", "|---|---|"]
        lines += sorted(f"| {', '.join(sorted(names))} | {x} |" for x, names in rows.items())
        lines.append("")
    return "\n".join(lines)


def _scipy() -> str:
    special = [
        f"`{module.removeprefix('scipy.')}.{name}`"
        for name, entries in NAMED_COMPOSITES.items()
        for module, _, composite, is_form in entries
        if not is_form and composite.__module__.endswith(".special")
    ]
    rows: dict[str, list[str]] = {}
    for name, family in FAMILIES.items():
        rows.setdefault(" ".join(sorted(family.formulas)), []).append(name)
    table = (f"| `{' '.join(sorted(names))}` | `{methods}` |" for methods, names in rows.items())
    return _SCIPY.format(special=", ".join(special), families="\n".join(table))


def _array_like(kind: Kind) -> str:
    """The row for one class."""
    rules = importlib.import_module(f"tracejit.ops.arraylikes.{kind.rules}").RULES
    symbols = [symbol for name, symbol in _OPERATORS.items() if getattr(operator, name) in rules]
    members = [f".{getattr(key, 'name', key)}" for key in rules if type(key) in (str, Attribute)]
    functions = [f"{_ALIASES[key.module]}.{key.name}" for key in rules if type(key) is Named]
    functions += [_name(key) for key in rules if type(key) in (type(np.sum), type(np.asarray))]
    groups = (
        symbols,
        sorted(name for name in members if not name.startswith("._")),
        sorted(name for name in functions if not name.startswith("operator.")),
    )
    cells = (", ".join(f"`{x}`" for x in group).replace("|", "\\|") for group in groups)
    return f"| `{kind.name}` | {' | '.join(cells)} |\n"


def _array_likes() -> str:
    return _ARRAY_LIKES + "".join(
        _array_like(x) for x in KINDS.values() if x.rules and (x.member is None or x.unflatten)
    )


def page() -> str:
    sections: dict[str, dict[str, list[str]]] = {title: {} for title in _TITLES.values()}
    for key, lowering in (PRIMITIVES | COMPOSITES).items():
        if getattr(key, "__name__", "") == "fma":
            continue  # The page is the same for every version of Python.
        rows = sections[_TITLES[lowering.__module__.rpartition(".")[2]]]
        rows.setdefault(_arguments(key, lowering), []).append(f"`{_name(key)}`")
    records, dates = (", ".join(sorted(f"`{_name(key)}`" for key in x)) for x in (RECORDS, DATES))
    dtypes = _RECORDS.format(records), _DATES.format(textwrap.fill(dates + ".", 100))
    listed = (_section(*item) for item in sections.items())
    return "\n".join([_INTRODUCTION, *listed, _CALLBACKS, *dtypes, _array_likes(), _scipy()])


if __name__ == "__main__":
    PAGE.write_text(page())
