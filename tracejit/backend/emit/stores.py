"""Stores, of one element or of one for each lane."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracejit import tuning
from tracejit.backend.builder import Reg
from tracejit.backend.elements.values import parts_of
from tracejit.backend.emit.addressing import Addressing, alignment, memory_type, opaque
from tracejit.backend.emit.scope import Lanes, Scope
from tracejit.ir.ops import Fn
from tracejit.ir.poly import Index, constant_part, dot
from tracejit.ir.values import Operand, Value

#: As `malloc` gives it. The pieces of a line are combined before they leave the core.
_STREAM_ALIGNMENT = 16


class Stores(Addressing):
    """Chooses how to store for all lanes: as a vector, as interleaved vectors or by a scatter.

    Strided stores wait until `flush`, so that those to `a[i, 0]`, `a[i, 1]` and `a[i, 2]` can
    become one contiguous store.
    """

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        #: Strided stores that wait for their neighbours, by array, base offset and stride.
        self._waiting: dict[tuple[Value, Index, int], dict[int, Sequence[Reg]]] = {}

    def _scatter_by_loop(self, array: Value, pointers: Reg, vector: Reg) -> None:
        fn, elem = self.fn, vector.elem
        fn.store(vector, items := fn.alloca(elem, count=vector.lanes))
        self._each_lane(
            pointers, elem, lambda to, item: self._write(array, fn.load(item, elem), to), items
        )

    def store(
        self, array: Value, index: Sequence[Index], value: Operand, *, streams: bool = False
    ) -> None:
        fn, scope, lanes = self.fn, self.scope, self.scope.lanes
        offset, (elem, count) = dot(index, array.type.strides), memory_type(array)
        parts = [
            fn.convert("zext", part, elem)
            for part in parts_of(scope.element(value, lanes.count if lanes else None))
        ]
        if lanes is None:
            pointer = self._pointer(array, scope.index(offset))
            for k, part in enumerate(parts):
                self._write(array, part, self._part(pointer, k, elem))
            return
        stride = self._stride(offset)
        if self._would_be_masked(value, elem):
            parts = [*map(opaque, parts)]
        if (
            not isinstance(stride, int)
            or not 1 < stride * count <= tuning.MAX_INTERLEAVE
            or stride == 1
            or array.type.is_packed
        ):
            self.flush(array)
            usual = functools.partial(self._store_lanes, array, offset, stride, parts)
            can_stream = stride == count == 1 and "sse2" in fn.module.features
            self._stream(array, offset, parts[0], usual) if streams and can_stream else usual()
            return
        shift = constant_part(offset)
        key = array, offset - shift, stride
        group = self._waiting.get(key)
        if not group or max(*group, shift) - min(*group, shift) >= stride:
            self.flush(array)
        self._waiting.setdefault(key, {})[shift] = parts

    def _stream(self, array: Value, offset: Index, vector: Reg, usual: Callable[[], None]) -> None:
        """Store past the cache, which x86 can do for a full step at an aligned address."""
        fn, lanes = self.fn, self.scope.lanes
        assert lanes is not None
        if lanes.mask is not None and lanes.is_full is None:
            return usual()
        pointer = self._pointer(array, self.scope.first_lane(offset))
        can = fn.icmp("eq", fn.convert("ptrtoint", pointer, "i64") & (_STREAM_ALIGNMENT - 1), 0)
        can = can if lanes.is_full is None else can & lanes.is_full
        with fn.when(can):
            fn.store(vector, pointer, ", !nontemporal !{i32 1}", _STREAM_ALIGNMENT)
        with fn.when(~can), self.scope.nested():
            return usual()

    def _would_be_masked(self, value: Operand, elem: str) -> bool:
        """Whether LLVM might make a masked store of this `where`, which is slow without AVX-512."""
        is_choice = type(value) is Value and value.node is not None and value.node.fn is Fn.WHERE
        return is_choice and self._has_masks(elem) and "avx512f" not in self.fn.module.features

    def flush(self, array: Value | None = None) -> None:
        """Make the waiting stores: all, or those that may touch `array`."""
        alias_class = self.scope.kernel.buffers.alias_class
        for key in list(self._waiting):
            target, base, stride = key
            if array is not None and alias_class(array) != alias_class(target):
                continue
            group = sorted(self._waiting.pop(key).items())

            def singly(target: Value = target, base: Index = base, group: Any = group) -> None:
                for shift, parts in group:
                    self._scatter(target, base + shift, parts)

            if len(group) < stride:
                singly()
            else:
                fields = [part for _, parts in group for part in parts]
                self._store_fields(target, base + group[0][0], fields, singly)

    def _store_fields(
        self, array: Value, offset: Index, fields: Sequence[Reg], singly: Callable[[], None]
    ) -> None:
        lanes, whole = self.scope.lanes, functools.partial(self._interleave, array, offset, fields)
        can_mask = lanes and lanes.active is not None and self._has_masks(fields[0].elem)
        self._by_fullness(whole, functools.partial(whole, is_partial=True) if can_mask else singly)

    def _interleave(
        self, array: Value, offset: Index, fields: Sequence[Reg], is_partial: bool = False
    ) -> None:
        lanes = fields[0].lanes
        picks = [field * lanes + k for k in range(lanes) for field in range(len(fields))]
        data = fields[0] if len(fields) == 1 else self._joined(fields, picks)
        pointer = self._pointer(array, self.scope.first_lane(offset))
        if not is_partial:
            self.fn.store(data, pointer, self._tags(array))
            return
        for start in range(0, data.lanes, lanes):
            places = range(start, start + lanes)
            mask = self._active_among([place // len(fields) for place in places])
            piece = self.fn.shuffle(data, None, places)
            self._masked("store", piece, self.fn.offset(pointer, start, piece.elem), mask)

    def _store_lanes(
        self, array: Value, offset: Index, stride: Index | None, parts: list[Reg]
    ) -> None:
        lanes = self.scope.lanes
        assert lanes is not None
        scatter = functools.partial(self._scatter, array, offset, parts)
        whole = functools.partial(self._interleave, array, offset, parts)
        if stride is None:
            scatter()
        elif stride != 1 or array.type.is_packed:
            self._by_fullness(scatter, scatter)
        elif len(parts) == 1 and lanes.mask is not None and self._has_masks(parts[0].elem):
            pointer = self._pointer(array, self.scope.first_lane(offset))
            masked = functools.partial(self._masked, "store", parts[0], pointer, lanes.mask)
            # Some CPUs with AVX2 take dozens of cycles over a masked store.
            if "avx512f" in self.fn.module.features:
                masked()
            else:
                self._by_fullness(whole, lambda: masked() and None)
        elif len(parts) == 1 and lanes.active is not None:
            self._by_fullness(whole, lambda: self._store_by_copy(array, offset, parts[0], lanes))
        else:
            self._store_fields(array, offset, parts, scatter)

    def _store_by_copy(self, array: Value, offset: Index, vector: Reg, lanes: Lanes) -> None:
        items = self.fn.alloca(vector.elem, count=vector.lanes)
        self.fn.store(self.fn.fence(vector), items)
        self._copy(self._pointer(array, self.scope.first_lane(offset)), items, vector.elem, lanes)

    def _scatter(self, array: Value, offset: Index, parts: Sequence[Reg]) -> None:
        fn, lanes = self.fn, self.scope.lanes
        assert lanes is not None
        if each := self._lane_pointers(array, offset):
            for lane, pointer in enumerate(each):
                for k, part in enumerate(parts):
                    place = self._part(pointer, k, part.elem)
                    self._write(array, fn.lane(part, lane), place)
            return
        pointers = self._pointer(array, fn.splat(self.scope.index(offset), lanes.count))
        for k, part in enumerate(parts):
            places = self._part(pointers, k, part.elem)
            if lanes.count > tuning.MAX_GATHERED and not lanes.diverges:
                self._scatter_by_loop(array, places, part)
            else:
                mask = self.scope.diverged_mask or fn.const("i1", 1, lanes.count)
                self._masked("scatter", part, places, mask, alignment(array))
