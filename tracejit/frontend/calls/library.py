"""Calls of NumPy's, SciPy's and Python's own functions that have no lowering.

They run in the driver without a graph break. To learn the result's type, we make a trial call
on small stand-in arrays. These are read-only, so success also shows that the call writes to none.
"""

from __future__ import annotations

import operator
import random
import types
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tracejit.frontend.effects import contents, opaque
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.model import examples
from tracejit.frontend.model.examples import UNKNOWN, Instance
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import (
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
)
from tracejit.frontend.model.wrapped import Wrapped, own_copy
from tracejit.frontend.objects import containers
from tracejit.ir import support
from tracejit.ir.originals import math, np
from tracejit.ir.poly import Poly, atoms
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANY_EFFECTS, ANYTHING, DRAWING, ITEMS, Place
from tracejit.ir.python.expressions import example_of
from tracejit.ir.values import INT, is_array, is_numeric, is_scalar, operand_in, type_of

_PURE_MODULES = ("numpy", "math", "cmath")
_IMPURE_MODULES = ("numpy.random", "numpy.ctypeslib", "numpy.ma", "numpy.f2py", "numpy.distutils")
#: These touch files or global state, call back, or change an array's description.
_IMPURE = frozenset({
    "save", "savez", "savez_compressed", "savetxt", "load", "loadtxt", "genfromtxt", "fromfile",
    "fromregex", "memmap", "tofile", "dump", "resize", "setflags", "seterr", "seterrcall",
    "setbufsize", "set_printoptions", "printoptions", "geterr", "geterrcall", "getbufsize",
    "get_printoptions", "info", "show_config", "show_runtime", "vectorize", "frompyfunc",
    "fromiter", "nditer", "nested_iters", "ndenumerate", "as_strided", "open_memmap",
    "frombuffer", "test", "add_newdoc", "add_docstring", "DataSource", "__setstate__",
    "set_default_printstyle",
})  # fmt: skip
#: The size of what these return depends on the elements, so no example tells it.
_SIZED_BY_DATA = frozenset({
    "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values", "nonzero",
    "flatnonzero", "argwhere", "where", "bincount", "histogram", "histogram_bin_edges",
    "setdiff1d", "setxor1d", "union1d", "intersect1d", "trim_zeros", "compress", "extract",
    "repeat", "delete", "roots", "arange", "getitem",
})  # fmt: skip
_WRITING_KEYWORDS = ("out", "output", "overwrite_input", "copy", "inplace")
_GENERATORS: dict[type, Callable[[], Any]] = {
    np.random.Generator: lambda: np.random.Generator(np.random.PCG64(0)),
    np.random.RandomState: lambda: np.random.RandomState(0),
    random.Random: lambda: random.Random(0),
}
#: Sizes from this up are shrunk for the trial call.
_LARGE = 24
#: No trial is made whose result could have more elements than this.
_MAX_TRIAL_SIZE = 2**22
#: Given builtin containers, these only count their items or move them about.
_MOVING = (len, type, isinstance, tuple, operator.add, operator.mul, operator.getitem)
#: These are so fast that scanning their arguments for user objects would cost more than the call.
_QUICK = (sum, min, max, any, all, operator.eq, operator.ne, operator.contains)
_DATA_CLASSES = (list, tuple, dict, set, str, bytes, int, range, slice)
_PLAIN = (tuple, slice, Choice, Mixed, np.ufunc, type(np.mgrid), type(np.ogrid))


def is_numpy_function(function: Any) -> bool:
    if isinstance(function, np.ufunc):
        return "O" not in "".join(function.types[:1])
    module, name = getattr(function, "__module__", None) or "", getattr(function, "__name__", "_")
    public = module.partition(".")[0] in _PURE_MODULES and not name.startswith("_")
    # NumPy's package also holds its tests and their helpers, which may do anything.
    is_impure = module.startswith(_IMPURE_MODULES) or "test" in module
    return public and is_pure_name(name) and not is_impure


def is_pure_name(name: str) -> bool:
    return name not in _IMPURE


def is_data(t: Tracer, values: Sequence[Sym]) -> bool:
    """Whether these hold only numbers, arrays, strings and builtin containers."""
    for value in reachable(values, t.heap):
        if type(value) is Ref or outside.is_object(value):
            is_own_iterator = class_of(value) is Iterator and type(value) is Ref
            if class_of(value) not in _DATA_CLASSES and not is_own_iterator:
                return False
        elif isinstance(value, Wrapped):
            if t.gradient_depth:
                return False
        elif isinstance(value, Compound):
            if value.cls not in (object, range) or getattr(value, "function", None) is not None:
                return False
        elif _calls_python(t, value) or not (
            is_numeric(value) or is_literal(value) or isinstance(value, _PLAIN)
        ):
            return False
    return True


def _calls_python(t: Tracer, value: Sym) -> bool:
    """Whether `value` is a class or ufunc through which a library could run Python code."""
    if isinstance(value, type):
        makers = (lookups.find(t, value, name) for name in ("__new__", "__init__"))
        return any(isinstance(maker, staticmethod | types.FunctionType) for maker in makers)
    return isinstance(value, np.ufunc) and not is_numpy_function(value)


class _Trial:
    """One call on stand-ins, whose large sizes are replaced by small, distinct ones."""

    def __init__(self, t: Tracer, writeable: bool) -> None:
        self._t, self._writeable = t, writeable
        #: The example's large or unknown sizes, by the small ones that stand for them.
        self._sizes: dict[int, int | None] = {}
        #: The sizes that stand for themselves.
        self._kept = {0, 1}
        self._rng = _GENERATORS[np.random.Generator]()
        #: Whether the result has a size whose real counterpart we can only estimate.
        self.has_guessed = False

    def _size(self, example: int | None) -> int:
        if example is not None and example < _LARGE:
            self._kept.add(example)
            return example
        for small, large in self._sizes.items():
            if large == example and example is not None:
                return small
        small = _LARGE + 3 * len(self._sizes)
        self._sizes[small] = example
        return small

    def _real_size(self, size: int) -> int:
        if not self._sizes or size in self._kept:
            return size
        if (large := self._sizes.get(size)) is not None:
            return large
        self.has_guessed = True
        return size * max((large or small) // small or 1 for small, large in self._sizes.items())

    def _array(self, dtype: Any, shape: Sequence[int], order: Sequence[int]) -> Any:
        """An array that most functions accept: sorted, or positive definite."""
        if math.prod(shape) > _MAX_TRIAL_SIZE:
            raise MemoryError
        dtype = dtype if dtype.names is None else own_copy(dtype)
        array = support.empty(shape, dtype, order) if shape else np.empty((), dtype)
        inexact = dtype.kind in "fc"
        array[...] = self._rng.uniform(0.25, 0.75, shape) if inexact else dtype.kind == "b"
        if len(shape) > 1 and shape[-1] == shape[-2] and inexact:
            array[...] = array + array.swapaxes(-1, -2) + 2 * shape[-1] * np.eye(shape[-1])
        elif len(shape) == 1:
            array.sort()
        array.flags.writeable = self._writeable
        return array.view(np.recarray) if dtype.type is np.record else array

    def _list(self, value: Sym) -> list[Any]:
        item = containers.item_example(self._t, value) if class_of(value) is list else UNKNOWN
        if type(item) is Instance:
            raise LookupError("there is no example of it")
        if type(item) is np.ndarray:
            item = self._array(item.dtype, [*map(self._size, item.shape)], range(item.ndim))
        return [item] * self._size(None)

    def _operand(self, value: Sym) -> Any:
        kind = type_of(value)
        if is_array(value):
            shape = [self._size(example_of(size)) for size in kind.shape]
            return self._array(kind.dtype, shape, kind.order)
        if outside.is_object(value):
            return self._list(value)
        example = example_of(operand_in(value))
        if kind == INT:
            is_small = type(value) is Poly and value.atom and value.atom.high < _LARGE
            return 1 if example is None and is_small else self._size(example)
        if example is None:
            return kind.cls(0.5 if kind.dtype.kind == "f" else 1)
        # A float may be a size too, as for `np.arange`.
        is_huge = kind.dtype.kind in "iuf" and not -_MAX_TRIAL_SIZE < float(example) < 4096
        return kind.cls(_LARGE) if is_huge else example

    def _example(self, result: Any) -> Any:
        """What the real call is likely to give."""
        if examples.is_plain_tuple(result):
            return assemble(type(result), [self._example(item) for item in result])
        if not examples.is_traced_array(result) or not result.flags.forc:
            return examples.remembered(result)
        shape = [self._real_size(size) for size in result.shape]
        step, strides = result.itemsize, [0] * result.ndim
        for axis in range(result.ndim)[:: -1 if result.flags.c_contiguous else 1]:
            strides[axis], step = step, step * shape[axis]
        is_view_of_stand_in = not self._writeable and result.base is not None
        writeable = result.flags.writeable or is_view_of_stand_in
        return examples.hollow(result.dtype, shape, strides, writeable)

    def run(self, function: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Any:
        """An example of the result, or `UNKNOWN` if the call fails or could be slow."""
        build = Builder(self._t.heap, self._operand).build
        try:
            positional, named = [*map(build, args)], {k: build(v) for k, v in kwargs.items()}
            if _work_bound([*positional, *named.values()]) > _MAX_TRIAL_SIZE:
                return UNKNOWN
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                return self._example(function(*positional, **named))
        except Exception:
            return UNKNOWN


def _work_bound(arguments: Sequence[Any]) -> float:
    """A bound on the work of a call: an outer product of two arrays, for each integer given."""
    sizes, counts, pending = [], 1, list(arguments)
    while pending:
        value = pending.pop()
        if isinstance(value, np.ndarray):
            sizes.append(max(value.size, 1))
        elif isinstance(value, list | tuple):
            is_shape = len(value) <= 8 or not all(map(np.isscalar, value))
            pending += value if is_shape else [np.empty(len(value))]
        elif isinstance(value, int | np.integer) and not examples.is_date(value):
            counts *= max(abs(int(value)), 1)
    return counts * math.prod(sorted(sizes)[-2:])


def _assume_nothing_of_sizes(result: Sym) -> None:
    """Have the result's sizes checked where they are used, and never guarded."""
    if isinstance(result, tuple):
        for item in result:
            _assume_nothing_of_sizes(item)
    elif is_array(result):
        for size in result.type.shape:
            for atom in atoms(size):
                atom.guard = None


def _uses_items(function: Any, args: Sequence[Sym]) -> bool:
    """Whether the function may call operators of the items in its arguments."""
    return function not in _MOVING or any(is_numeric(x) and type_of(x) != INT for x in args)


def call(t: Tracer, function: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Call a function that, at most, writes to the arrays that it is given."""
    trial = _Trial(t, writeable=False)
    found = trial.run(function, args, kwargs)
    operands = reachable([*args, *kwargs.values()], t.heap)
    only_reads = found is not UNKNOWN and not any(key in kwargs for key in _WRITING_KEYWORDS)
    if _uses_items(function, args) and contents.may_run_code(
        t, [*args, *kwargs.values()], is_read_whole=function not in _QUICK
    ):
        result = opaque.effect_call(t, function, args, kwargs, [ANYTHING], found, keeps=False)
    elif only_reads or not any(map(is_array, operands)):
        result = opaque.pure_call(t, function, args, kwargs, found)
    else:
        if found is UNKNOWN:
            trial = _Trial(t, writeable=True)
            found = trial.run(function, args, kwargs)
        result = opaque.effect_call(t, function, args, kwargs, found=found, keeps=False)
    if trial.has_guessed or getattr(function, "__name__", "") in _SIZED_BY_DATA:
        _assume_nothing_of_sizes(result)
    return result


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
    found = _Trial(t, writeable=True).run(scratch, args, kwargs)
    keeps = name in ("shuffle", "choice", "choices", "sample")
    changes: list[Place] = [ITEMS] if name == "shuffle" else []
    weighed = [*args[keeps:], *kwargs.values()]  # A population's items are only moved, not used.
    changes += [ANYTHING] * contents.may_run_code(t, weighed, is_read_whole=True)
    method, operands = getattr(cls, name), [receiver, *args, *kwargs.values()]
    out = kwargs.get("out")
    declared = ANY_EFFECTS if name == "shuffle" or out is not None else DRAWING
    if all(map(is_scalar, operands[1:])) and not keeps:  # It never warns, so it needs no stub.
        call = py.Call(keywords=tuple(kwargs), declared=declared)
        return opaque.effect(t, call, [method, *operands], changes, found, keeps=False)
    found = Instance(np.ndarray) if is_array(out) else found
    args = [receiver, *args]
    result = opaque.effect_call(t, method, args, kwargs, changes, found, keeps, declared)
    return out if is_array(out) else result
