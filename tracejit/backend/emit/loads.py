"""Loads, of one element or of one for each lane."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tracejit import tuning
from tracejit.backend.builder import Reg
from tracejit.backend.elements import Element
from tracejit.backend.emit.addressing import Addressing, alignment, memory_type
from tracejit.backend.emit.scope import Lanes
from tracejit.ir.nodes import root_of, walk
from tracejit.ir.ops import Fn
from tracejit.ir.poly import Index, dot
from tracejit.ir.values import Value


class Loads(Addressing):
    """Chooses how to load for all lanes: as one scalar, a vector, shuffled vectors or a gather."""

    def load(self, array: Value, index: Sequence[Index]) -> Element:
        fn, scope, lanes = self.fn, self.scope, self.scope.lanes
        offset, (elem, count) = dot(index, array.type.strides), memory_type(array)
        stride = self._stride(offset)
        if lanes is None or stride == 0:
            pointer = self._pointer(array, scope.first_lane(offset))
            places = (self._part(pointer, k, elem) for k in range(count))
            parts = [self._read(array, place) for place in places]
        else:
            parts = self._load_lanes(array, offset, stride, lanes)
        if array.type.dtype.kind == "b":
            return fn.icmp("ne", parts[0], 0)
        return parts[0] if count == 1 else (parts[0], parts[1])

    def _load_lanes(self, array: Value, offset: Index, stride: Index | None, lanes: Lanes) -> Any:
        elem, count = memory_type(array)
        gather = functools.partial(self._gather, array, offset, lanes)
        if stride is None:
            return gather()
        is_near = isinstance(stride, int) and abs(stride) * count <= tuning.MAX_INTERLEAVE
        if not is_near or array.type.is_packed or (stride != 1 and self._is_beside_stores(array)):
            return self._by_fullness(gather, gather)
        assert isinstance(stride, int)
        pointer = self._pointer(array, self.scope.first_lane(offset))
        whole = functools.partial(self._load_span, array, pointer, stride * count, lanes.count)
        can_mask = lanes.mask is not None and self._has_masks(elem)
        if stride == count == 1 and can_mask:
            return [self._load_masked(pointer, elem, lanes)]
        partial = gather
        if stride == 1 and can_mask:
            partial = functools.partial(self._load_pairs_masked, pointer, elem, lanes)
        elif stride > 1 and can_mask and lanes.active is not None:
            partial = functools.partial(whole, is_partial=True)
        elif stride == count == 1 and lanes.active is not None:
            partial = functools.partial(self._load_by_copy, pointer, elem, lanes)
        return self._by_fullness(whole, partial)

    def _is_beside_stores(self, array: Value) -> bool:
        """Whether it is a field of records that the kernel writes, one field at a time.

        A wide load would have to wait for those narrow stores to reach the cache.
        """
        return array.node.fn is Fn.FIELD and root_of(array) in self._written

    @functools.cached_property
    def _written(self) -> set[Value]:
        return {root_of(node.array) for node in walk(self.scope.kernel.body) if node.op.writes}

    def _load_masked(self, pointer: Reg, elem: str, lanes: Lanes) -> Reg:
        assert lanes.mask is not None
        idle = self.fn.const(elem, 0) if lanes.diverges else self.fn.load(pointer, elem)
        return self._masked("load", self.fn.splat(idle, lanes.count), pointer, lanes.mask)

    def _load_pairs_masked(self, pointer: Reg, elem: str, lanes: Lanes) -> list[Reg]:
        assert lanes.mask is not None
        fn, places = self.fn, range(2 * lanes.count)
        idle = fn.const(elem, 0, 2) if lanes.diverges else fn.load(pointer, elem, 2)
        mask = fn.shuffle(lanes.mask, None, [k // 2 for k in places])
        both = self._masked("load", fn.shuffle(idle, None, [k % 2 for k in places]), pointer, mask)
        return [fn.shuffle(both, None, places[part::2]) for part in (0, 1)]

    def _load_by_copy(self, pointer: Reg, elem: str, lanes: Lanes) -> list[Reg]:
        fn, items = self.fn, self.fn.alloca(elem, count=lanes.count)
        fn.store(fn.splat(fn.load(pointer, elem), lanes.count), items)
        self._copy(items, pointer, elem, lanes)
        return [fn.load(items, elem, lanes.count)]

    def _load_span(
        self, array: Value, pointer: Reg, step: int, lanes: int, is_partial: bool = False
    ) -> list[Reg]:
        """Load the memory from the first lane to the last active one, and shuffle out the lanes."""
        fn, (elem, count) = self.fn, memory_type(array)
        low = min(0, step * (lanes - 1))
        span = abs(step) * (lanes - 1) + count
        starts = [min(start, span - lanes) for start in range(0, span, lanes)]

        def load_from(at: int) -> Reg:
            place = fn.offset(pointer, low + at, elem) if low + at else pointer
            if not is_partial:
                return fn.load(place, elem, lanes, self._tags(array))
            mask = self._active_among([(at + k - count + step) // step for k in range(lanes)])
            return self._masked("load", fn.const(elem, 0, lanes), place, mask)

        vectors = [*map(load_from, starts)]
        if step == 1:
            return vectors

        def pick(position: int) -> int:
            chunk = position // lanes
            return chunk * lanes + position - starts[chunk]

        parts = [
            self._joined(vectors, [pick(step * k + part - low) for k in range(lanes)])
            for part in range(count)
        ]
        if not is_partial:
            return parts
        mask = self._active_among(range(lanes))
        return [fn.fence(fn.select(mask, x, fn.shuffle(x, None, [0] * lanes))) for x in parts]

    def _assemble(self, array: Value, pointers: Sequence[Reg]) -> list[Reg]:
        fn, (elem, count), lanes = self.fn, memory_type(array), len(pointers)
        items = [self._read(array, pointer, count) for pointer in pointers]
        if count > 1:
            pairs = self._joined(items, range(2 * lanes))
            return [fn.shuffle(pairs, None, range(part, 2 * lanes, 2)) for part in (0, 1)]
        vector = fn.const(elem, 0, lanes)
        for k, item in enumerate(items):
            vector = fn.value(f"insertelement {vector}, {item}, i32 {k}", elem, lanes)
        return [vector]

    def _gather(self, array: Value, offset: Index, lanes: Lanes) -> list[Reg]:
        fn, (elem, count) = self.fn, memory_type(array)
        if each := self._lane_pointers(array, offset):
            return self._assemble(array, each)
        pointers = self._pointer(array, self.scope.index(offset))
        places = [self._part(pointers, k, elem) for k in range(count)]
        if lanes.count > tuning.MAX_GATHERED and not lanes.diverges:
            return [self._gather_by_loop(array, place, elem) for place in places]
        mask = self.scope.diverged_mask or fn.const("i1", 1, lanes.count)
        idle = fn.const(elem, 0, lanes.count)
        return [self._masked("gather", idle, place, mask, alignment(array)) for place in places]

    def _gather_by_loop(self, array: Value, pointers: Reg, elem: str) -> Reg:
        fn, items = self.fn, self.fn.alloca(elem, count=pointers.lanes)
        self._each_lane(
            pointers, elem, lambda place, item: fn.store(self._read(array, place), item), items
        )
        return fn.load(items, elem, pointers.lanes)
