"""NumPy's functions that call a function of the user's, which is inlined into their loops.

    np.vectorize(f)(a)        ->      for i in range(len(a)): result[i] = f(a[i].item())

CPython cannot resume inside NumPy's loop, so an exit goes back to before the call, and NumPy makes
all of it. That is sound only if the function changes nothing but what it has made itself. If it
does, or takes a step in Python, the call is a graph break.
"""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracejit import float_errors
from tracejit.frontend.calls.lowered import opened
from tracejit.frontend.effects import graph_breaks
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.model import library_state
from tracejit.frontend.model.examples import UNKNOWN
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import (
    Choice,
    Closure,
    Mixed,
    Partial,
    Sym,
    class_of,
    is_literal,
    reachable,
)
from tracejit.frontend.objects import attributes, merging, postponed
from tracejit.frontend.objects.abstract_values import identical
from tracejit.frontend.objects.arraylikes import as_arrays
from tracejit.ir.elements import is_python, may_warn
from tracejit.ir.nodes import Node, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, atoms
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import OLD_ITEMS, Field, reading
from tracejit.ir.values import Array, Value, is_array, is_numeric, next_serial, value_in
from tracejit.ops import creation, facts, layout, numbers, views
from tracejit.ops.library import mapping
from tracejit.ops.recorder import NeedsPython
from tracejit.ops.table import registers
from tracejit.reasons import Note, ProgramRaises, Reason, Unsupported

#: By the function that each one traces. `callees.py` merges these tables.
HANDLERS: dict[Any, Callable[..., Sym]] = {}
handles = functools.partial(registers, HANDLERS)

_OPTIONS = py.Apply(
    library_state.vectorize_options,
    declared=reading(*map(Field, ("otypes", "excluded", "cache", "signature")), OLD_ITEMS),
)
#: NumPy 2.3.0 alone gives Python's numbers to the call from which it takes the result's dtype.
_KEEPS_DTYPES = np.vectorize(lambda x: x)(np.ones(1, np.float32)).dtype == np.float32
_SIDE_EFFECTS = "has side effects"
_SIGNATURE = re.compile(r"(\(({0})?\),?)+->(\(({0})?\),?)+".format(r"[a-zA-Z]\w*(,[a-zA-Z]\w*)*"))


def _declined() -> Unsupported:
    return Unsupported(Reason.NUMPY, "this form of the call")


def _inlined(
    t: Tracer,
    action: Callable[[], Sym],
    function: Any,
    args: Sequence[Sym],
    kwargs: Mapping[str, Sym],
) -> Sym:
    """Trace `action` for a call of `function`, unless it needs Python or changes anything older."""

    def checked() -> Sym:
        since, start, heap, pending = next_serial(), len(t.body), dict(t.heap), t.pending.parts
        with t.lowering():
            result = action()
        written = (root_of(node.array) for node in walk(t.body[start:]) if node.op.writes)
        if any(array.born < since for array in written) or not (
            all(identical(contents, t.heap.get(ref)) for ref, contents in heap.items())
            and all(identical(x, pending.get(part)) for part, x in t.pending.parts.items())
        ):
            raise Unsupported(Reason.NUMPY, _SIDE_EFFECTS)
        return result

    if (result := attempt(t, checked)) is not DECLINED:
        return result
    error, name = t.declined, function.__qualname__.partition(".")[0]
    if error.detail == _SIDE_EFFECTS:
        cause = _SIDE_EFFECTS
    elif isinstance(error, NeedsPython):
        cause = "needs Python"
    else:
        return DECLINED
    note = Note(Reason.CALLBACK, f"the function given to np.{name} {cause}", t.where)
    return graph_breaks.call(t, note, function, args, kwargs)


def _first_call(t: Tracer, function: Sym, values: Sym, names: tuple[str, ...]) -> Sym:
    """The call that shows the result's type. It is lowered as the calls in the loop will be."""
    t.loop_depth += 1
    try:
        return t.call(mapping.call_with, function, values, names)
    finally:
        t.loop_depth -= 1


def _result_type(t: Tracer, first: Sym) -> Array:
    """The type of the first result as an array. If that varies, check that it is the widest."""
    found = t.call(np.asarray, first)
    options = list(found.options.values()) if type(found) is Choice else [found]
    if not all(map(is_array, options)):
        raise _declined()
    kinds: list[Array] = [value_in(option).type for option in options]
    widest = max(kinds, key=lambda kind: ("buifc".index(kind.dtype.kind), kind.dtype.itemsize))
    if type(found) is Choice:
        if any(kind.shape != widest.shape for kind in kinds):
            raise _declined()

        def check(option: Sym) -> None:
            if value_in(option).type.dtype != widest.dtype:
                raise ProgramRaises("the first result has a narrower type than others may have")

        merging.split(t, found, check)
    return widest


def _may_vary_in_dtype(value: Sym) -> bool:
    if type(value) is Mixed:
        return len({kind.dtype for kind in value.kinds}) > 1
    return type(value) is Choice


def _is_callable(t: Tracer, value: Sym) -> bool:
    return isinstance(value, Closure | Partial) or lookups.has(t, class_of(value), "__call__")


# np.vectorize


@handles(np.vectorize)
def _vectorize(
    t: Tracer,
    pyfunc: Sym,
    otypes: Sym = None,
    doc: Sym = None,
    excluded: Sym = None,
    cache: Sym = False,
    signature: Sym = None,
) -> Sym:
    listed = {"otypes": opened(t, otypes), "excluded": opened(t, excluded)}
    options: Any = {name: tuple(x) if type(x) is list else x for name, x in listed.items()}
    options |= {"doc": doc, "cache": cache, "signature": signature}
    if not _is_callable(t, pyfunc) or not is_literal(tuple(options.values())):
        return DECLINED
    try:
        np.vectorize(abs, **options)
    except Exception:  # NumPy raises it again.
        return DECLINED
    return postponed.make(t, np.vectorize, np.vectorize, [pyfunc], options)


def _function_and_options(t: Tracer, vectorized: Sym) -> tuple[Sym, tuple[Any, ...]]:
    if made := postponed.call_of(t, vectorized):
        options: Any = made.keywords.as_dict()
        if not is_literal(tuple(options.values())):
            raise _declined()
        return made.args[0], library_state.vectorize_options(np.vectorize(abs, **options))
    example = outside.example(vectorized)
    if class_of(vectorized) is not np.vectorize or example is UNKNOWN:
        raise _declined()
    found = library_state.vectorize_options(example)
    outside.test(t, vectorized, py.EQUAL.of(_OPTIONS), found)
    with t.mid_instruction():
        return attributes.load(t, vectorized, "pyfunc"), found


@handles(np.vectorize.__call__)
def _call_vectorized(t: Tracer, vectorized: Sym, /, *args: Sym, **kwargs: Sym) -> Sym:
    def trace() -> Sym:
        function, (otypes, excluded, is_cached, signature) = _function_and_options(t, vectorized)
        mapped = tuple(key not in excluded for key in (*range(len(args)), *kwargs))
        given = zip((*args, *kwargs.values()), mapped, strict=True)
        values = [as_arrays(t, x) if is_mapped else x for x, is_mapped in given]
        if is_cached or otypes == "" or not (any(mapped) and _KEEPS_DTYPES):
            raise _declined()
        dtypes = None if otypes is None else [numbers.as_dtype(char) for char in otypes]
        if signature is not None:
            results = _map_cores(t, function, values, mapped, tuple(kwargs), dtypes, signature)
        else:
            results = _map_elements(t, function, values, mapped, tuple(kwargs), dtypes)
        return results[0] if len(results) == 1 else tuple(results)

    # Kernels may report fewer of the flags that Python's floats leave than NumPy does.
    if t.has_plain_function:
        is_quiet = float_errors.are_quiet()
        outside.test_answer(t, float_errors.are_quiet, is_quiet)
        if not is_quiet:
            return DECLINED
    return _inlined(t, trace, np.vectorize.__call__, [vectorized, *args], kwargs)


def _first_element(t: Tracer, value: Sym) -> Sym:
    """`np.asarray(value).flat[0]`."""
    if value is None or type(value) is str:
        return value
    array = creation.asarray(t, value)
    facts.ensure(t, array.type.size - 1, "an array is empty")
    return t.call(operator.getitem, array, (0,) * array.type.ndim)


def _map_elements(
    t: Tracer,
    function: Sym,
    values: Sequence[Sym],
    mapped: Sequence[bool],
    names: tuple[str, ...],
    dtypes: Sequence[Any] | None,
) -> list[Value]:
    pairs = list(zip(values, mapped, strict=True))
    if not all(is_numeric(x) or x is None or type(x) is str for x, each in pairs if each):
        raise _declined()
    if dtypes is None:
        firsts = tuple(_first_element(t, x) if each else x for x, each in pairs)
        first = _first_call(t, function, firsts, names)
        kinds = [_result_type(t, x) for x in (first if isinstance(first, tuple) else [first])]
        if any(kind.ndim for kind in kinds):
            raise _declined()
        dtypes = [kind.dtype for kind in kinds]
    # NumPy's loop runs over copies that hold Python's numbers. A scalar stays as it is.
    copies = [creation.copy(t, x) for x, each in pairs if each and is_array(x)]
    shape = views.common_shape(t, [value_in(x).type.shape for x in copies] or [()])
    kinds = [views.stretch(t, value_in(x), shape).type for x in copies]
    order = layout.ufunc_order(kinds) if kinds else ()
    results = [t.value(Array.dense(dtype, shape, order), Op.ALLOC) for dtype in dtypes]
    is_walked = tuple(each and is_array(x) for x, each in pairs)
    arrays = [views.stretch(t, value_in(x), shape) for x, each in pairs if each and is_array(x)]
    walked = _in_memory_order(t, [*results, *arrays], order)
    rest = iter(walked[len(results) :])
    items = tuple(next(rest) if each else x for x, each in zip(values, is_walked, strict=True))
    start = len(t.body)
    t.call(mapping.map_elements, tuple(walked[: len(results)]), function, items, is_walked, names)
    _report_flags(list(walk(t.body[start:])))
    return results


def _report_flags(nodes: Sequence[Node]) -> None:
    """NumPy warns of the flags that Python's floats leave, unless a call of its own clears them."""
    if not any(map(may_warn, nodes)):
        for node in filter(is_python, nodes):
            node.reported = node.result.type.dtype.kind in "fc"


def _in_memory_order(t: Tracer, arrays: Sequence[Value], order: Sequence[int]) -> list[Sym]:
    """Arrays of one shape with their axes in this order, or as vectors if they all allow that."""
    turned = [views.transpose(t, x, tuple(order)) for x in arrays] if len(order) > 1 else arrays
    is_flat = len(order) > 1 and all(x.type.is_dense() for x in turned)
    return [t.call(np.reshape, x, -1) if is_flat else x for x in turned]


def _map_cores(
    t: Tracer,
    function: Sym,
    values: Sequence[Sym],
    mapped: tuple[bool, ...],
    names: tuple[str, ...],
    dtypes: Sequence[Any] | None,
    signature: str,
) -> list[Value]:
    """`np.vectorize` with a signature, such as "(n),()->(n)"."""
    if not _SIGNATURE.fullmatch(signature := "".join(signature.split())):
        raise _declined()
    inputs, outputs = (
        [re.findall(r"\w+", core) for core in re.findall(r"\(.*?\)", side)]
        for side in signature.split("->")
    )
    arrays = [creation.asarray(t, opened(t, x)) for x, y in zip(values, mapped, strict=True) if y]
    if len(arrays) != len(inputs) or (dtypes is not None and len(dtypes) != len(outputs)):
        raise _declined()
    sizes: dict[str, Index] = {}

    def outer_shape(kind: Array, core: list[str]) -> tuple[Index, ...]:
        if (rank := kind.ndim - len(core)) < 0:
            raise _declined()
        for name, size in zip(core, kind.shape[rank:], strict=True):
            facts.ensure_equal(t, sizes.setdefault(name, size), size, "core sizes differ")
        return kind.shape[:rank]

    outer = [outer_shape(x.type, core) for x, core in zip(arrays, inputs, strict=True)]
    shape = tuple(views.common_shape(t, outer))
    stretched = (
        t.call(np.broadcast_to, x, (*shape, *x.type.shape[len(own) :]))
        for x, own in zip(arrays, outer, strict=True)
    )
    values = [next(stretched) if each else x for x, each in zip(values, mapped, strict=True)]
    kinds = _block_types(t, shape, function, values, mapped, names, None)
    if len(kinds) != len(outputs) or any(map(outer_shape, kinds, outputs)):
        raise _declined()
    dtypes = dtypes or [kind.dtype for kind in kinds]
    if any(kind.dtype != dtype for kind, dtype in zip(kinds, dtypes, strict=True) if not kind.ndim):
        raise _declined()  # A number would be stored by other rules than an array.
    results = [
        creation.empty(t, (*shape, *kind.shape), dtype)
        for kind, dtype in zip(kinds, dtypes, strict=True)
    ]
    is_single = len(results) == 1
    t.call(
        mapping.map_blocks, (*results,), len(shape), function, (*values,), mapped, names, is_single
    )
    return results


def _block_types(
    t: Tracer,
    shape: Sequence[Index],
    function: Sym,
    values: Sequence[Sym],
    mapped: Sequence[bool],
    names: tuple[str, ...],
    is_single: bool | None,
) -> list[Array]:
    """The types of what `function` returns for the first blocks of the values that are `mapped`."""
    for size in shape:
        facts.ensure(t, size - 1, "an array is empty")
    undo, since = t.checkpoint(), next_serial()
    firsts = tuple(
        t.call(operator.getitem, x, (0,) * len(shape)) if each else x
        for x, each in zip(values, mapped, strict=True)
    )
    first = _first_call(t, function, firsts, names)
    parts = first if isinstance(first, tuple) and not is_single else [first]
    is_steady = not any(map(_may_vary_in_dtype, reachable(parts, t.heap)))
    kinds = [_result_type(t, part) for part in parts]
    # The loop makes the first call again. This one stays only if the types rest on what it finds.
    sizes = (atom for kind in kinds for size in kind.shape for atom in atoms(size))
    if is_steady and all(atom.since < since for atom in sizes):
        undo()
    return kinds


# The others


@handles(np.apply_along_axis)
def _apply_along_axis(
    t: Tracer, func1d: Sym, axis: Any, arr: Sym, *args: Sym, **kwargs: Sym
) -> Sym:
    def trace() -> Sym:
        array = creation.asarray(t, opened(t, as_arrays(t, arr)))
        at = views.as_axis(t, axis, array.type.ndim)
        rows = value_in(t.call(np.moveaxis, array, at, -1))
        outer, values = rows.type.shape[:-1], (rows, *args, *kwargs.values())
        mapped, names = (True, *[False] * len(values[1:])), tuple(kwargs)
        (kind,) = _block_types(t, outer, func1d, values, mapped, names, True)
        if kind.ndim > 1 and not kind.is_dense():  # Versions of NumPy differ on the memory order.
            raise _declined()
        result = creation.empty(t, (*outer, *kind.shape), kind.dtype)
        t.call(mapping.map_blocks, (result,), len(outer), func1d, values, mapped, names, True)
        axes, rank = range(result.type.ndim), len(outer)
        return t.call(np.transpose, result, (*axes[:at], *axes[rank:], *axes[at:rank]))

    return _inlined(t, trace, np.apply_along_axis, [func1d, axis, arr, *args], kwargs)


@handles(np.piecewise)
def _piecewise(t: Tracer, x: Sym, condlist: Sym, funclist: Sym, *args: Sym, **kwargs: Sym) -> Sym:
    def trace() -> Sym:
        return t.call(mapping.piecewise, as_arrays(t, x), condlist, funclist, *args, **kwargs)

    return _inlined(t, trace, np.piecewise, [x, condlist, funclist, *args], kwargs)


@handles(np.fromfunction)
def _fromfunction(
    t: Tracer, function: Sym, shape: Sym, *, dtype: Sym = float, like: Sym = None, **kwargs: Sym
) -> Sym:
    """NumPy ends with its one call of `function`, so that may do anything."""

    def grids() -> list[Sym]:
        sizes = opened(t, shape)
        if like is not None or not isinstance(sizes, list | tuple):
            raise _declined()
        sizes = views.as_shape(t, sizes)
        with t.lowering():
            return [t.call(mapping.grid, (*sizes,), k, dtype) for k in range(len(sizes))]

    found = attempt(t, grids)
    return DECLINED if found is DECLINED else t.invoke(function, found, kwargs)
