"""`np.einsum`, as a product of views and one sum."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection
from typing import Any

from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.values import Array, Operand, Value, is_dynamic
from tracejit.ops import creation, elementwise, facts, intrinsics, layout, reductions, views
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import primitive
from tracejit.ops.views import AXIS
from tracejit.reasons import Reason, Unsupported

#: A letter, or for an axis under an ellipsis its position from the end.
Label = str | int
#: Each subset of this many sizes is tried on stand-ins.
_MAX_UNKNOWN = 6


def _labels(term: str, ndim: int) -> list[Label]:
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - ndim, 0), *after]


def _parse(subscripts: str, ranks: list[int], rank: int) -> tuple[list[list[Label]], list[Label]]:
    """The labels of the operands and the result, for subscripts that NumPy has accepted."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    terms = zip(left.split(","), ranks, strict=True)
    return [_labels(term, ndim) for term, ndim in terms], _labels(right, rank)


def _sizes(rec: Recorder, arrays: list[Value], terms: list[list[Label]]) -> dict[Label, Index]:
    sizes: dict[Label, Index] = {}
    for array, term in zip(arrays, terms, strict=True):
        for label, size in zip(term, array.type.shape, strict=True):
            first = array.type.shape[term.index(label)]
            facts.ensure_equal(rec, size, first, "a diagonal is not square")
            sizes[label] = views.common_size(rec, sizes.get(label, 1), size)
    return {label: rec.canonical(size) for label, size in sizes.items()}


def _order(
    rec: Recorder,
    subscripts: str,
    arrays: list[Value],
    terms: list[list[Label]],
    kept: list[Label],
    sizes: dict[Label, Index],
) -> tuple[int, ...]:
    """The result's memory order. Sizes are tested against one only if that could change it."""
    models = [layout.stand_in(layout.as_seen_by_numpy(rec, x, permutes=True)) for x in arrays]

    def order_with(ones: Collection[Label]) -> tuple[int, ...]:
        flags = ([label in ones for label in term] for term in terms)
        return layout.order_of(np.einsum(subscripts, *map(layout.shortened, models, flags)))

    def changes(ones: Collection[Label]) -> bool:
        long = {axis for axis, label in enumerate(kept) if label not in ones and sizes[label] != 1}
        return [x for x in usual if x in long] != [x for x in order_with(ones) if x in long]

    usual, unknown = order_with(()), [label for label in sizes if is_dynamic(sizes[label])]
    subsets = (x for k in range(1, len(unknown)) for x in itertools.combinations(unknown, k))
    if len(unknown) <= _MAX_UNKNOWN and not any(map(changes, [*subsets, unknown])):
        return usual
    return order_with([label for label in unknown if facts.decide_equal(rec, sizes[label], 1)])


@primitive(np.einsum)
def einsum(rec: Recorder, subscripts: Any, /, *operands: Any) -> Any:
    if type(subscripts) is not str or not operands:
        raise Unsupported(Reason.NUMPY, "this form of einsum")
    arrays = [creation.asarray(rec, operand) for operand in operands]
    try:
        model = np.einsum(subscripts, *(layout.stand_in(array.type) for array in arrays))
    except ValueError:
        raise Unsupported(Reason.NUMPY, "this form of einsum") from None
    if model.dtype == np.float16 or (model.base is not None and len(arrays) == 1):
        raise Unsupported(Reason.NUMPY, "an einsum that is a view or in float16")
    terms, kept = _parse(subscripts, [array.type.ndim for array in arrays], model.ndim)
    sizes = _sizes(rec, arrays, terms)
    if not sizes or any(label not in sizes for label in kept):
        raise Unsupported(Reason.NUMPY, "this form of einsum")
    labels = [*kept, *(label for label in sizes if label not in kept)]
    shape = [sizes[label] for label in labels]
    factors: list[Operand] = []
    for array, term in zip(arrays, terms, strict=True):
        pairs = zip(term, rec.canonical(array).type.shape, strict=True)
        indices = [0 if size == 1 else AXIS[labels.index(label)] for label, size in pairs]
        factors.append(views.view(rec, creation.converted(rec, array, model.dtype), shape, indices))
    product = functools.reduce(lambda a, b: elementwise.apply(rec, np.multiply, [a, b]), factors)
    summed = tuple(range(len(kept), len(labels)))
    result = reductions.reduce(rec, np.add, product, summed, model.dtype, False)
    if model.ndim > 1:
        order = _order(rec, subscripts, arrays, terms, kept, sizes)
        result.type = Array.dense(model.dtype, result.type.shape, order)
    return intrinsics.silent(rec, result)
