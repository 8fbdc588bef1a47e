"""`np.nditer`, as a counted loop over the indices of its operands.

    for x in np.nditer(a):        ->      for index in np.ndindex(a.shape): x = a[*index, ...]

The axes are walked in the order that NumPy would choose. The iterator may be the subject of a
`with`, give its `multi_index`, or be advanced by `iternext`. With any other option or use it is
made for real.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from tracejit.frontend.calls.lowered import opened
from tracejit.frontend.model import polyfills
from tracejit.frontend.model.iterators import Cursor, Product, Range, Stepped, Visitor, Zipped
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import Fields, Sym, is_literal
from tracejit.ir.originals import np
from tracejit.ir.values import Access, Value, is_array, value_in
from tracejit.ops import facts, layout, views
from tracejit.ops.table import registers
from tracejit.reasons import Reason, Unsupported

#: By the function that each one traces. `callees.py` merges these tables.
HANDLERS: dict[Any, Callable[..., Sym]] = {}
handles = functools.partial(registers, HANDLERS)
_MODES = (("readonly",), ("readwrite",), ("writeonly",))


def _declined() -> Unsupported:
    return Unsupported(Reason.NUMPY, "this form of the call")


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if type(value) in (list, tuple) else value


@handles(np.nditer)
def _nditer(
    t: Tracer, op: Sym, flags: Sym = None, op_flags: Sym = None, *, order: Sym = "K"
) -> Sym:
    def make() -> Sym:
        arrays, given, modes = (_as_tuples(opened(t, x)) for x in (op, flags, op_flags))
        arrays = arrays if type(arrays) is tuple else (arrays,)
        if not (arrays and all(map(is_array, arrays)) and is_literal((given, modes, order))):
            raise _declined()
        if modes is None or modes in _MODES:
            modes = (modes or _MODES[0],) * len(arrays)
        is_simple = given in (None, (), ("multi_index",)) and order in ("C", "F", "K")
        if not is_simple or type(modes) is not tuple or len(modes) != len(arrays):
            raise _declined()
        shape = views.common_shape(t, [t.canonical(x).type.shape for x in arrays])
        for size in shape:
            facts.ensure(t, size - 1, "an array is empty")
        walked = [_operand(t, x, mode, shape) for x, mode in zip(arrays, modes, strict=True)]
        axes = _axes(t, walked, order)
        turned = tuple(views.transpose(t, x, axes) for x in walked)
        options = Fields.of({"flags": given or (), "op_flags": modes, "order": order})
        visitor = Visitor(polyfills.cells, (turned,), Fields((), ()), arrays, options, axes)
        indices = Product(tuple(Range(0, shape[axis], 1) for axis in axes))
        # A wrong guess at how it will be advanced only has it made for real.
        state = Stepped if "iternext" in t.frame.code.co_names else Cursor
        return t.new(Iterator, state(Zipped((indices,), visitor), 0))

    return DECLINED if t.site in t.profile.real or t.gradient_depth else attempt(t, make)


def _operand(t: Tracer, array: Value, mode: Any, shape: Any) -> Value:
    """The array in the iterator's shape, and read-only unless its mode says otherwise."""
    if mode == _MODES[0]:
        return value_in(t.call(np.broadcast_to, array, tuple(shape)))
    if mode not in _MODES or array.type.access != Access.WRITEABLE:
        raise _declined()
    views.same_shape(t, array.type.shape, shape)
    return array


def _axes(t: Tracer, arrays: list[Value], order: Any) -> tuple[int, ...]:
    """The axes from the slowest to the fastest."""
    axes = tuple(range(arrays[0].type.ndim))
    if order != "K":
        return axes if order == "C" else axes[::-1]
    # NumPy walks an axis backward if that is forward in memory.
    if not all(facts.assumed(t, stride) for x in arrays for stride in x.type.strides):
        raise _declined()
    return layout.ufunc_order([x.type for x in arrays])
