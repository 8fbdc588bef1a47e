"""Adding to several slices of one adjoint in a single pass.

    dx[:-1] += p            dx[1:-1] += p[1:] + q[:-1]      # the core
    dx[1:] += q       ->    dx[:1] += p[:1]                 # the rims
                            dx[-1:] += q[-1:]

The gradient of a stencil is one addition for each shifted slice. The core, where all the slices
overlap, is a stencil again. The core and its rims cover each slice exactly once, so every element
gets the same terms as before.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tracejit.autodiff.common import emit
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, atoms, product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import AXES, Operand, Value, is_array
from tracejit.ops import facts, views
from tracejit.ops.recorder import Recorder
from tracejit.ops.views import AXIS

#: The start and stop along each axis.
Box: TypeAlias = tuple[tuple[Index, Index], ...]
#: Below this many elements, or above this many slices, the rims cost more than is saved.
_LARGE, _MANY = 4096, 9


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


@dataclass
class SliceUpdates:
    """The deferred updates of one buffer: first `cleared` is zeroed, then `terms` are added."""

    cleared: Box | None = None
    terms: dict[Box, Operand] = field(default_factory=dict)

    def add(self, rec: Recorder, box: Box, term: Operand) -> None:
        earlier = self.terms.get(box)
        self.terms[box] = term if earlier is None else emit.apply(rec, np.add, earlier, term)

    def apply(self, rec: Recorder, buffer: Value) -> None:
        everything = whole(rec.canonical(buffer))
        terms = dict(self.terms)
        if self.cleared is not None:
            terms = {self.cleared: buffer.type.dtype.type(0)} | terms

        def put(box: Box, sources: Sequence[Box]) -> None:
            target = _part(rec, buffer, everything, box)
            parts = [] if self.cleared in sources else [target]
            parts += [_part(rec, terms[own], own, box) for own in sources]
            total = functools.reduce(functools.partial(emit.apply, rec, np.add), parts)
            emit.write(rec, Op.ASSIGN, [target, total])

        core = _core(rec, list(terms)) if 1 < len(terms) <= _MANY else None
        if core is not None:
            put(core, list(terms))
        for box in terms:
            for piece in [box] if core is None else _rim(box, core):
                put(piece, [box])
