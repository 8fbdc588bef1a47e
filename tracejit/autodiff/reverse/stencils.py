"""Adding to several slices of one adjoint in a single pass.

    dx[:-1] += p            dx[1:-1] += p[1:] + q[:-1]      # the core
    dx[1:] += q       ->    dx[:1] += p[:1]                 # the rims
                            dx[-1:] += q[-1:]

The gradient of a stencil is one addition for each shifted slice. The core, where all the slices
overlap, is a stencil again. The core and its rims cover each slice exactly once, so every element
gets the same terms as before.

On a small grid the rims cost much. In a loop, a term that is added at several shifts is then copied
into a border of zeros, which is made once. Its shifts all cover the same box, and have no rims.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tracejit.autodiff.common import emit
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, atoms, product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import AXES, Array, Operand, Value, is_array
from tracejit.ops import facts, views
from tracejit.ops.recorder import Recorder
from tracejit.ops.views import AXIS

#: The start and stop along each axis.
Box: TypeAlias = tuple[tuple[Index, Index], ...]
#: Below this many elements, or above this many slices, the rims cost more than is saved.
_LARGE, _MANY = 4096, 9
#: Up to this size, one more array in the cache costs less than the rims.
_SMALL_BYTES = 256 << 10
#: Makes an array of zeros ahead of the loop that is being recorded, if it can.
Zeros: TypeAlias = "Callable[[Array], Value | None]"


def box_of(rec: Recorder, view: Value) -> Box | None:
    """Where a view lies in its buffer, if it is a plain slice."""
    if view.node.op is not Op.VIEW:
        return None
    base, indices = view.node.array, view.node.indices
    shape = rec.canonical(view).type.shape
    if base.node.op is Op.ALIAS or not shape or len(indices) != len(shape):
        return None
    starts = [rec.canonical(index - axis) for index, axis in zip(indices, AXIS, strict=False)]
    if any(atom in AXES for start in starts for atom in atoms(start)):
        return None
    return tuple((start, start + size) for start, size in zip(starts, shape, strict=True))


def whole(array: Value) -> Box:
    return tuple((0, size) for size in array.type.shape)


def _part(rec: Recorder, array: Operand, own: Box, box: Box) -> Operand:
    """The elements in `box` of an array that lies at `own`."""
    if box == own or not is_array(array):
        return array
    indices = [AXIS[k] + box[k][0] - own[k][0] for k in range(len(box))]
    return views.view(rec, array, [stop - start for start, stop in box], indices)


def _rim(outer: Box, core: Box) -> Iterator[Box]:
    for k, ((start, stop), (low, high)) in enumerate(zip(outer, core, strict=True)):
        for span in ((start, low), (high, stop)):
            if span[1] - span[0] != 0:
                yield (*core[:k], span, *outer[k + 1 :])


def _core(rec: Recorder, boxes: Sequence[Box]) -> Box | None:
    """The intersection of boxes that differ by constants, if it is large enough to be worth it."""
    core = []
    for spans in zip(*boxes, strict=True):
        start, stop = spans[0]
        lows, highs = [a - start for a, _ in spans], [b - stop for _, b in spans]
        if not all(isinstance(gap, int) for gap in (*lows, *highs)):
            return None
        core.append((start + max(lows), stop + min(highs)))
    sizes = [stop - start for start, stop in core]
    if estimate(product(sizes)) < _LARGE or not all(facts.assumed(rec, n) for n in sizes):
        return None
    return tuple(core)


def _bordered(rec: Recorder, terms: dict[Box, Operand], zeros: Zeros) -> dict[Box, Operand] | None:
    """The terms with all the shifts of one as a single term, if at most one other is left."""
    term = max(terms.values(), key=lambda x: sum(x is y for y in terms.values()))
    boxes = [box for box in terms if terms[box] is term]
    if not is_array(term) or term.type.ndim < 2 or len(boxes) < max(len(terms) - 1, 3):
        return None
    if estimate(term.type.size) * term.type.dtype.itemsize > _SMALL_BYTES or not _core(rec, boxes):
        return None
    gaps: Any = [[a - b for (a, _), (b, _) in zip(box, boxes[0], strict=True)] for box in boxes]
    lows, highs = ([pick(axis) for axis in zip(*gaps, strict=True)] for pick in (min, max))
    union = tuple(
        (a + low, b + high) for (a, b), low, high in zip(boxes[0], lows, highs, strict=True)
    )
    inner = tuple(
        (high - low, high - low + b - a)
        for (a, b), low, high in zip(boxes[0], lows, highs, strict=True)
    )
    if (padded := zeros(Array.dense(term.type.dtype, [a + b for a, b in inner]))) is None:
        return None
    emit.write(rec, Op.ASSIGN, [_part(rec, padded, whole(padded), inner), term])
    shape = [stop - start for start, stop in union]
    starts = ([AXIS[k] + highs[k] - gap[k] for k in range(len(shape))] for gap in gaps)
    total = emit.add(rec, [views.view(rec, padded, shape, start) for start in starts])
    others = {box: x for box, x in terms.items() if x is not term}
    assert total is not None
    return others | {
        union: emit.apply(rec, np.add, others[union], total) if union in others else total
    }


@dataclass
class SliceUpdates:
    """The deferred updates of one buffer: first `cleared` is zeroed, then `terms` are added."""

    cleared: Box | None = None
    terms: dict[Box, Operand] = field(default_factory=dict)

    def add(self, rec: Recorder, box: Box, term: Operand) -> None:
        earlier = self.terms.get(box)
        self.terms[box] = term if earlier is None else emit.apply(rec, np.add, earlier, term)

    def apply(self, rec: Recorder, buffer: Value, zeros: Zeros) -> None:
        everything = whole(rec.canonical(buffer))
        bordered = _bordered(rec, self.terms, zeros) if self.terms else None
        terms = dict(bordered or self.terms)
        if self.cleared is not None:
            terms = {self.cleared: buffer.type.dtype.type(0)} | terms

        def put(box: Box, sources: Sequence[Box]) -> None:
            target = _part(rec, buffer, everything, box)
            parts = [] if self.cleared in sources else [target]
            parts += [_part(rec, terms[own], own, box) for own in sources]
            total = functools.reduce(functools.partial(emit.apply, rec, np.add), parts)
            emit.write(rec, Op.ASSIGN, [target, total])

        core = _core(rec, list(terms)) if 1 < len(terms) <= _MANY and not bordered else None
        if core is not None:
            put(core, list(terms))
        for box in terms:
            for piece in [box] if core is None else _rim(box, core):
                put(piece, [box])
