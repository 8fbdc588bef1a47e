"""Recording the nodes of a derivative. Their shapes are known to agree, so none is checked."""

from __future__ import annotations

import contextlib
import functools
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from tracejit.autodiff.annotations import Annotation
from tracejit.ir import strong_zeros
from tracejit.ir.nodes import Node, is_computed
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, terms_of
from tracejit.ir.python.operations import Operation
from tracejit.ir.values import (
    AXES,
    BOOL,
    INT,
    Array,
    DType,
    Operand,
    OperandT,
    Scalar,
    Value,
    is_array,
    is_dynamic,
    is_numeric,
    shape_of,
    type_of,
)
from tracejit.ops import elementwise, numbers, views
from tracejit.ops.recorder import Recorder
from tracejit.ops.views import AXIS


class Primal(Protocol):
    """Gives an operand or result of a forward node, as it was when that node ran."""

    def __call__(self, operand: OperandT, /) -> OperandT: ...


def as_it_is(operand: OperandT, /) -> OperandT:
    """The `Primal` for code that runs right after the node."""
    return operand


_BY_NAME: dict[Any, Any] = {Fn.WHERE: np.where, **strong_zeros.OPS}


def fresh(rec: Recorder, operand: Operand, annotation: Annotation | None = None) -> Value:
    """A copy that is a new `Value`, even of a scalar or a constant, and is never shared."""
    kind = type_of(operand)
    if is_array(operand):
        kind = Array.dense(kind.dtype, kind.shape, kind.order)
    return rec.emit(Op.MAP, [operand], Fn.CAST, data=True, annotation=annotation).define(kind)


def cast(rec: Recorder, operand: Operand, dtype: DType) -> Operand:
    """Convert to `dtype`. If that is real, an imaginary part is dropped."""
    if type_of(operand).dtype.kind == "c" and dtype.kind != "c":
        operand = (
            elementwise.component(rec, operand, "real") if is_dynamic(operand) else np.real(operand)
        )
    if not is_array(operand):
        return numbers.convert(rec, operand, Scalar(dtype))
    kind = operand.type
    if kind.dtype == dtype:
        return operand
    return rec.map(Array.dense(dtype, kind.shape, kind.order), Fn.CAST, [operand])


def conjugate(rec: Recorder, operand: Operand) -> Operand:
    is_complex = is_numeric(operand) and type_of(operand).dtype.kind == "c"
    return apply(rec, np.conjugate, operand) if is_complex else operand


def filled(rec: Recorder, shape: Sequence[Index], scalar: Operand) -> Value:
    return rec.map(Array.dense(type_of(scalar).dtype, shape), Fn.CAST, [scalar])


def zeros(rec: Recorder, kind: Array | Scalar) -> Operand:
    zero = kind.dtype.type(0)
    return filled(rec, kind.shape, zero) if isinstance(kind, Array) else zero


def in_layout(rec: Recorder, array: Value, kind: Array) -> Value:
    """`array` if it has the strides of `kind`, or else a copy that does."""
    same = array.type.is_dense(kind.order) and array.type.order == kind.order
    if same and array.type.access == kind.access:
        return array
    return rec.map(Array.dense(kind.dtype, array.type.shape, kind.order), Fn.CAST, [array])


def apply(rec: Recorder, fn: Any, *operands: Operand, dtype: DType | None = None) -> Operand:
    """An element op on scalars and arrays of one shape, which may lack a first axis."""
    dtype = type_of(operands[-1]).dtype if dtype is None else dtype
    model = max((x.type for x in operands if is_array(x)), key=lambda x: x.ndim, default=None)
    if model is not None:
        lacking = (is_array(x) and x.type.ndim < model.ndim for x in operands)
        inputs = [spread(rec, x, model.shape, [0]) if next(lacking) else x for x in operands]
        return rec.map(Array.dense(dtype, model.shape, model.order), fn, inputs)
    if not any(map(is_dynamic, operands)):
        with np.errstate(all="ignore"):
            return typing.cast(Operand, np.asarray(_BY_NAME.get(fn, fn)(*operands))[()])
    return rec.map(Scalar(dtype), fn, operands)


def add(rec: Recorder, terms: Sequence[Operand | None]) -> Operand | None:
    """The sum of the terms that are given, or None if none is."""
    given = [x for x in terms if x is not None]
    return functools.reduce(functools.partial(apply, rec, np.add), given) if given else None


def total(rec: Recorder, array: Operand, axes: Sequence[int], fn: Any = np.add) -> Operand:
    """Reduce over these axes. Over all of them, the result is a scalar."""
    if not is_array(array):
        return array
    dtype = array.type.dtype
    if not array.type.ndim:
        return load(rec, array)
    if not axes:
        return array
    if dtype == np.float16:
        return cast(rec, total(rec, cast(rec, array, np.dtype(np.float32)), axes, fn), dtype)
    kept = [n for axis, n in enumerate(array.type.shape) if axis not in axes]
    kind = Array.dense(dtype, kept) if kept else Scalar(dtype)
    return rec.value(kind, Op.REDUCE, [array], fn, axes=tuple(axes))


def spread(rec: Recorder, reduced: Operand, shape: Sequence[Index], axes: Sequence[int]) -> Operand:
    """Repeat the result of a reduction along the axes that it lost."""
    if not is_array(reduced):
        return filled(rec, shape, reduced)
    return views.view(rec, reduced, shape, [AXIS[k] for k in range(len(shape)) if k not in axes])


def reshaped(rec: Recorder, array: Value, shape: Sequence[Index]) -> Value:
    """A view if `array` is contiguous, and otherwise a copy."""
    dense = Array.dense(array.type.dtype, array.type.shape)
    source = array if array.type.is_dense() else rec.map(dense, Fn.CAST, [array])
    return rec.value(Array.dense(dense.dtype, shape), Op.ALIAS, [source], Fn.RESHAPE)


def positions(rec: Recorder, index: Index, shape: Sequence[Index]) -> Operand:
    """The values that a polynomial in `AXES` takes over `shape`."""
    result: Operand = filled(rec, shape, np.int64(0))
    for monomial, factor in terms_of(index).items():
        term: Operand = np.int64(factor)
        for atom in monomial:
            if atom in AXES:
                axis = AXES.index(atom)
                steps = rec.value(Array.dense(INT.dtype, [shape[axis]]), Op.IOTA)
                part: Operand = views.view(rec, steps, shape, [AXIS[axis]])
            else:
                part = cast(rec, atom.operand, INT.dtype)
            term = apply(rec, np.multiply, term, part)
        result = apply(rec, np.add, result, term)
    return result


def load(rec: Recorder, array: Value, *indices: Index) -> Operand:
    return rec.value(Scalar(array.type.dtype), Op.LOAD, [array, *indices])


def row(rec: Recorder, array: Value, index: Index) -> Value:
    rest = array.type.shape[1:]
    return views.view(rec, array, rest, [index, *AXIS[: len(rest)]])


def transposed(rec: Recorder, a: Value) -> Value:
    *batch, rows, columns = a.type.shape
    n = len(batch)
    return views.view(rec, a, [*batch, columns, rows], [*AXIS[:n], AXIS[n + 1], AXIS[n]])


def routine(rec: Recorder, fn: Any, batch: int, core: Sequence[Index], *arrays: Value) -> Value:
    kind = Array.dense(arrays[0].type.dtype, [*arrays[0].type.shape[:batch], *core])
    return rec.emit(Op.ROUTINE, arrays, fn, batch=batch).define(kind)


def product(rec: Recorder, a: Value, b: Value) -> Value:
    """A matrix product in which, if it is real, zero wins; see `ir/strong_zeros.py`."""
    result = routine(rec, np.matmul, a.type.ndim - 2, [a.type.shape[-2], b.type.shape[-1]], a, b)
    result.node.strong = a.type.dtype.kind != "c"
    return result


def strong_solve(rec: Recorder, fn: Any, batch: int, a: Value, b: Value) -> Value:
    """Solve for `b`, of which a column of zeros stays zero even if the matrix holds a NaN."""
    found = Term.of(rec, routine(rec, fn, batch, b.type.shape[batch:], a, b))
    unused = total(rec, (Term.of(rec, b) == 0).operand, [batch], np.logical_and)
    unused = found.beside(spread(rec, unused, b.type.shape, [batch]))
    masked: Any = np.where(np.logical_and(unused, np.isnan(found)), 0, found)
    return typing.cast(Value, masked.operand)


def write(rec: Recorder, op: Op, inputs: Sequence[Operand], fn: Any = None) -> None:
    """Write to memory that only the gradient's own code can see."""
    if op is Op.ASSIGN and not shape_of(inputs[0]) and len(inputs) == 2:
        op, inputs = Op.STORE, [inputs[0], total(rec, inputs[1], ())]
    rec.emit(op, inputs, fn, visible=False)


def python(rec: Recorder, operation: Operation, *operands: object, **attrs: Any) -> Node:
    """A Python operation of the gradient's own, which never exits."""
    node = rec.emit(Op.PYTHON, operands, operation, **attrs)
    node.snapshot = None
    return node


def jump(rec: Recorder, target: Node, operands: Sequence[Operand] = ()) -> None:
    rec.emit(Op.JUMP, operands, target=target)


def counted_loop(rec: Recorder, count: Index, initial: Sequence[Operand]) -> Node:
    loop = rec.emit(Op.LOOP, [count, *initial])
    index = loop.index = Value(INT, loop)
    index.low, index.high, index.above = 0, 2**48, (count - 1,)
    return loop


@contextlib.contextmanager
def inserting(rec: Recorder, body: list[Node], node: Node, after: bool = False) -> Iterator[None]:
    """Record next to a node that is already in `body`."""
    holder, saved = Node(Op.BLOCK), (rec.where, rec.snapshot)
    rec.where, rec.snapshot = node.where, node.snapshot
    try:
        with rec.elsewhere(holder):
            yield
    finally:
        rec.where, rec.snapshot = saved
    place = body.index(node) + after
    body[place:place] = holder.body


def _is_finite_nonzero(operand: Operand, depth: int = 8) -> bool:
    """Whether an operand is such a constant, perhaps broadcast or divided by a count.

    Pass an array only if it is a cotangent: a primal may have been stored to since it was filled.
    """
    if type(operand) is not Value:
        return not is_dynamic(operand) and bool(operand != 0 and np.isfinite(operand))
    if not depth or not is_computed(operand):
        return False
    fn, (first, *others) = operand.node.fn, operand.node.inputs
    if fn is Fn.CAST:  # A copy of an array may be a shadow, which changes.
        return not is_array(first) and _is_finite_nonzero(first, depth - 1)
    if fn not in (np.negative, np.multiply, np.divide) or any(map(is_array, others)):
        return False
    scales = (_is_count(x) if fn is np.divide else _is_finite_nonzero(x, depth - 1) for x in others)
    return _is_finite_nonzero(first, depth - 1) and all(scales)


def _is_count(operand: Operand) -> bool:
    """Whether an operand is an integer scalar, or a finite non-zero constant."""
    if is_array(operand):
        return False
    while type(operand) is Value and is_computed(operand) and operand.node.fn is Fn.CAST:
        operand = operand.node.inputs[0]
    return type_of(operand).dtype.kind in "iu" or _is_finite_nonzero(operand, 0)


_TESTS = (
    np.equal, np.not_equal, np.less, np.greater, np.logical_and, np.logical_or, np.isfinite,
    np.isnan,
)  # fmt: skip


class Term(np.lib.mixins.NDArrayOperatorsMixin):
    """An operand on which NumPy's syntax records nodes, so that rules can be written as formulas.

    All terms of a formula have one floating-point dtype, apart from its conditions.
    """

    def __init__(
        self, rec: Recorder, dtype: DType, get: Callable[[], Operand], is_gradient: bool = False
    ) -> None:
        self._rec, self._dtype, self._is_gradient = rec, dtype, is_gradient
        self._get = functools.cache(get)

    @staticmethod
    def of(rec: Recorder, operand: Operand) -> Any:
        return Term(rec, type_of(operand).dtype, lambda: operand)

    def beside(self, operand: Operand) -> Any:
        """Another term of the same formula, such as a condition."""
        return Term(self._rec, self._dtype, lambda: operand)

    @property
    def operand(self) -> Operand:
        """The operand, fetched on first use, since fetching a primal may mean keeping a copy."""
        return self._get()

    @property
    def constant(self) -> float:
        """The term's value if that is fixed, or else NaN."""
        return float(self.operand) if isinstance(self.operand, np.floating) else np.nan

    @property
    def is_ordinary(self) -> bool:
        """Whether the term is surely finite and non-zero, as the cotangent of a mean is."""
        return (self._is_gradient or not is_array(self.operand)) and _is_finite_nonzero(
            self.operand
        )

    @property
    def is_count(self) -> bool:
        return _is_count(self.operand)

    def apply(self, fn: Any, *inputs: Any) -> Any:
        operands = [x.operand if isinstance(x, Term) else self._dtype.type(x) for x in inputs]
        if self._dtype.kind == "c" and fn in strong_zeros.OPS:  # Kernels have these for reals.
            a, b = map(self.beside, operands)
            is_product = fn is Fn.STRONG_MULTIPLY
            found, is_zero = (
                (a * b, np.logical_or(a == 0, b == 0)) if is_product else (a / b, a == 0)
            )
            return np.where(np.logical_and(is_zero, np.isnan(found)), 0, found)
        dtype = BOOL.dtype if fn in _TESTS else self._dtype
        return self.beside(apply(self._rec, fn, *operands, dtype=dtype))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **_: Any) -> Any:
        return self.apply(ufunc, *inputs)

    def __array_function__(self, function: Any, _types: Any, args: Any, _kwargs: Any) -> Any:
        assert function is np.where
        return self.apply(Fn.WHERE, *args)
