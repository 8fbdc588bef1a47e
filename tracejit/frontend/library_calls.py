"""Calls of NumPy's and Python's own functions that have no lowering.

They run in the driver without a graph break. We type the result by making the same
call on small stand-ins, which being read-only also show that it writes to nothing.
"""

from __future__ import annotations

import random
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tracejit.frontend import containers, examples, opaque, outside
from tracejit.frontend.examples import UNKNOWN, Instance
from tracejit.frontend.state import Tracer
from tracejit.frontend.symbolic import (
    Builder,
    Choice,
    Compound,
    Mixed,
    Ref,
    Sym,
    assemble,
    class_of,
    is_literal,
    reachable,
)  # fmt: skip
from tracejit.ir import support
from tracejit.ir.expressions import example_of
from tracejit.ir.poly import Poly
from tracejit.ir.values import INT, is_array, is_numeric, type_of

_PURE_MODULES = ("numpy", "math", "cmath")
_IMPURE_MODULES = ("numpy.random", "numpy.testing", "numpy.ctypeslib", "numpy.ma")
#: These touch files or global state, call back, or change an array's description.
_IMPURE = frozenset(
    """
    save savez savez_compressed savetxt load loadtxt genfromtxt fromfile fromregex memmap
    tofile dump resize setflags seterr seterrcall setbufsize set_printoptions printoptions
    geterr geterrcall getbufsize get_printoptions info show_config show_runtime vectorize
    frompyfunc fromiter nditer nested_iters ndenumerate as_strided open_memmap frombuffer
""".split()
)  # noqa: SIM905
_WRITING_KEYWORDS = ("out", "overwrite_input", "copy", "inplace")
_GENERATORS = {
    np.random.Generator: lambda: np.random.default_rng(0),
    np.random.RandomState: lambda: np.random.RandomState(0),
    random.Random: lambda: random.Random(0),  # noqa: S311
}
#: Sizes from this up are shrunk for the trial call.
_LARGE = 24
_DATA_CLASSES = (list, tuple, dict, set, str, bytes, int, range, slice, Iterator)


def is_numpy_function(function: Any) -> bool:
    if isinstance(function, np.ufunc):
        return "O" not in "".join(function.types[:1])
    module, name = getattr(function, "__module__", None) or "", getattr(function, "__name__", "_")
    public = module.partition(".")[0] in _PURE_MODULES and not name.startswith("_")
    return public and is_pure_name(name) and not module.startswith(_IMPURE_MODULES)


def is_pure_name(name: str) -> bool:
    return name not in _IMPURE


def is_data(t: Tracer, values: Sequence[Sym]) -> bool:
    """Whether these hold only numbers, arrays, strings and builtin containers."""
    for value in reachable(values, t.heap):
        if type(value) is Ref or outside.is_object(value):
            if (
                class_of(value) not in _DATA_CLASSES
                or class_of(value) is Iterator
                and type(value) is not Ref
            ):
                return False
        elif isinstance(value, Compound):
            if value.cls not in (object, range) or getattr(value, "function", None) is not None:
                return False
        elif not (is_numeric(value) or is_literal(value) or isinstance(value, _PLAIN)):
            return False
    return True


_PLAIN = (tuple, slice, Choice, Mixed, np.ufunc)


class _Trial:
    """Stand-ins for the operands of one call."""

    def __init__(self, t: Tracer, writeable: bool) -> None:
        self._t, self._writeable = t, writeable
        #: The example's large sizes, by the small ones that stand for them.
        self.sizes: dict[int, int | None] = {}
        self._rng = np.random.default_rng(0)

    def _size(self, example: int | None) -> int:
        if example is not None and example < _LARGE:
            return example
        for small, large in self.sizes.items():
            if large == example and example is not None:
                return small
        small = _LARGE + 3 * len(self.sizes)
        self.sizes[small] = example
        return small

    def _array(self, dtype: Any, shape: Sequence[int], order: Sequence[int]) -> Any:
        array = support.empty(shape, dtype, order) if shape else np.empty((), dtype)
        array[...] = (
            self._rng.uniform(0.25, 0.75, shape) if dtype.kind in "fc" else dtype.kind == "b"
        )
        if len(shape) > 1 and shape[-1] == shape[-2] and dtype.kind in "fc":
            array[...] = array + array.swapaxes(-1, -2) + 2 * shape[-1] * np.eye(shape[-1])
        elif len(shape) == 1:
            array.sort()
        array.flags.writeable = self._writeable
        return array

    def operand(self, value: Sym) -> Any:
        kind = type_of(value)
        if is_array(value):
            return self._array(
                kind.dtype, [self._size(example_of(n)) for n in kind.shape], kind.order
            )
        if kind == INT:
            sized = type(value) is Poly and example_of(value) is None
            return (
                1
                if sized and value.atom and value.atom.high < _LARGE
                else self._size(example_of(value))
            )
        if outside.is_object(value):
            item = containers.item_example(self._t, value)
            if class_of(value) is not list or item is UNKNOWN or type(item) is Instance:
                raise LookupError
            if type(item) is np.ndarray:
                item = self._array(item.dtype, [*map(self._size, item.shape)], range(item.ndim))
            return [item] * self._size(None)
        example = example_of(value)
        return kind.cls(0.5 if kind.dtype.kind == "f" else 1) if example is None else example

    def example(self, result: Any) -> Any:
        """What the real call is likely to give."""
        if examples.is_plain_tuple(result):
            return assemble(type(result), [self.example(item) for item in result])
        if not examples.is_plain_array(result) or not result.flags.forc:
            return examples.remembered(result)
        shape = [self.sizes.get(size) or size for size in result.shape]
        step, strides = result.itemsize, [0] * result.ndim
        for axis in range(result.ndim)[:: -1 if result.flags.c_contiguous else 1]:
            strides[axis], step = step, step * shape[axis]
        return examples.hollow(
            result.dtype,
            shape,
            strides,
            result.flags.writeable or not self._writeable and result.base is not None,
        )


def _try(
    t: Tracer, function: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym], writeable: bool
) -> Any:
    """An example of the result, or `UNKNOWN` if the trial call fails."""
    trial = _Trial(t, writeable)
    build = Builder(t.heap, trial.operand).build
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = function(*map(build, args), **{k: build(v) for k, v in kwargs.items()})
    except Exception:  # noqa: BLE001
        return UNKNOWN
    return trial.example(result)


def _too_large(t: Tracer, values: Sequence[Sym]) -> bool:
    """Whether a trial could be slow: a constant may be a size, and ranks multiply."""
    for value in reachable(values, t.heap):
        if (type(value) is int and value > 4096) or (is_array(value) and value.type.ndim > 4):
            return True
    return False


def call(t: Tracer, function: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Call a function that, at most, writes to the arrays that it is given."""
    values = [*args, *kwargs.values()]
    found = UNKNOWN if _too_large(t, values) else _try(t, function, args, kwargs, False)
    arrays = any(map(is_array, reachable(values, t.heap)))
    if not arrays or (found is not UNKNOWN and not any(k in kwargs for k in _WRITING_KEYWORDS)):
        return opaque.pure_call(t, function, args, kwargs, found)
    if found is UNKNOWN and not _too_large(t, values):
        found = _try(t, function, args, kwargs, True)
    return opaque.effect_call(t, function, args, kwargs, found=found, keeps=False)


def generator_class(receiver: Sym) -> type | None:
    cls = class_of(receiver)
    return cls if cls in _GENERATORS else None


def draw(
    t: Tracer, receiver: Sym, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    """Call a method of a random generator, which changes only it and its arguments."""
    cls = generator_class(receiver)
    assert cls is not None
    scratch = getattr(_GENERATORS[cls](), name)
    values = [*args, *kwargs.values()]
    found = UNKNOWN if _too_large(t, values) else _try(t, scratch, args, kwargs, True)
    keeps = name in ("shuffle", "choice", "choices", "sample")
    changes = [outside.ITEMS] if name == "shuffle" else []
    return opaque.effect_call(
        t, getattr(cls, name), [receiver, *args], kwargs, changes, found, keeps
    )
