"""Loads and stores, of one element or of one for each lane."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.backend import elements
from tracejit.backend.builder import Reg, bits_of, type_text
from tracejit.backend.elements import Element
from tracejit.backend.elements.values import parts_of
from tracejit.backend.emit.scope import Lanes, Scope
from tracejit.ir.poly import Index, constant_part, dot, split
from tracejit.ir.values import Operand, Value

#: Up to this stride, whole vectors are loaded and shuffled.
_MAX_INTERLEAVE = 8
#: With more lanes than this, a gather is written as a loop, to keep the code small.
_MAX_GATHERED = 16


def _memory_type(array: Value) -> tuple[str, int]:
    """The type of an item's parts, and their number."""
    dtype = array.type.dtype
    return "i8" if dtype.kind == "b" else elements.elem_of(dtype), 1 + (dtype.kind == "c")


def _opaque(vector: Reg) -> Reg:
    """Hide a masked load's result, or a masked store's operand. It costs no instruction.

    LLVM 22 folds a select on the same mask into a load, and makes the new load where the
    select is, even if a store to that memory lies between them. And where a store's mask is
    constant, it computes the idle lanes from whatever is at hand, which may raise a flag.
    """
    fn, words = vector.fn, vector.lanes * bits_of(vector.elem) // 32
    hidden = fn.fence(fn.value(f"bitcast {vector} to {type_text('float', words)}", "float", words))
    return fn.value(f"bitcast {hidden} to {vector.type}", vector.elem, vector.lanes)


class Access:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.fn = scope, scope.fn
        #: Set while writing the arm of a shared body in which every lane is active.
        self._is_full = False
        #: Strided stores that wait for their neighbours, by array, base offset and stride.
        self._waiting: dict[tuple[Value, Index, int], dict[int, Sequence[Reg]]] = {}

    def _tags(self, array: Value) -> str:
        number = self.scope.kernel.buffers.alias_class(array)
        kind = f'!{{!"array {number}", !{{!"arrays"}}}}'
        return "" if number is None else f", !tbaa !{{{kind}, {kind}, i64 0}}"

    def _stride(self, offset: Index) -> Index | None:
        """How the offset changes from lane to lane, if that is regular."""
        lanes, stride = self.scope.lanes, 0
        for atom in lanes.linear if lanes else ():
            slope, offset = split(offset, atom) or (None, 0)
            if slope is None:
                return None
            stride = stride + slope  # type: ignore[assignment]
        return None if self.scope.varies(offset) or self.scope.varies(stride) else stride

    def _pointer(self, array: Value, offset: Reg) -> Reg:
        elem, count = _memory_type(array)
        return self.fn.offset(
            self.scope.handle(array).data, offset, elem if count == 1 else f"[2 x {elem}]"
        )

    def _has_masks(self, elem: str) -> bool:
        features = self.fn.module.features
        return "avx512bw" in features or ("avx2" in features and bits_of(elem) >= 32)

    def _by_fullness(self, full: Callable[[], Any], partial: Callable[[], Any]) -> Any:
        """Choose between two ways to make a list of registers."""
        fn, lanes = self.fn, self.scope.lanes
        assert lanes is not None
        if lanes.mask is None or lanes.is_full is None:
            return (full if lanes.mask is None else partial)()
        labels, after, results = (fn.label(), fn.label()), fn.label(), []
        fn.branch(~lanes.is_full, labels[1], labels[0], rare=True)
        for label, make in zip(labels, (full, partial), strict=True):
            fn.begin(label)
            self._is_full = label is labels[0]
            with self.scope.nested():
                made = make() or ()
            results.append([(reg, fn.block) for reg in made])
            fn.jump(after)
        fn.begin(after)
        return [fn.phi(*incoming) for incoming in zip(*results, strict=True)]

    def _joined(self, vectors: Sequence[Reg], picks: Sequence[int]) -> Reg:
        """Shuffle any number of equal vectors, numbered end to end."""
        vectors = list(vectors)
        while len(vectors) > 2:
            vectors += vectors[-1:] * (len(vectors) % 2)
            both = range(2 * vectors[0].lanes)
            vectors = [
                self.fn.shuffle(a, b, both)
                for a, b in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return self.fn.shuffle(vectors[0], vectors[1] if len(vectors) > 1 else None, picks)

    def _masked(self, name: str, data: Reg, pointer: Reg, mask: Reg) -> Reg:
        """Call `llvm.masked.<name>`. `data` is what to store, or what idle lanes load."""
        callee = f"llvm.masked.{name}.{data.suffix}.{pointer.suffix}"
        align = self.fn.const("i32", bits_of(data.elem) // 8)
        if name in ("load", "gather"):
            loaded = self.fn.call(callee, data.elem, pointer, align, mask, data, lanes=data.lanes)
            return _opaque(loaded) if name == "load" else loaded
        data = _opaque(data) if name == "store" else self.fn.fence(data)
        return self.fn.call(callee, "void", data, pointer, align, mask)

    # Loads

    def load(self, array: Value, index: Sequence[Index]) -> Element:
        self.flush(array)
        fn, scope, lanes = self.fn, self.scope, self.scope.lanes
        offset, (elem, count) = dot(index, array.type.strides), _memory_type(array)
        stride = self._stride(offset)
        if lanes is None or stride == 0:
            pointer = self._pointer(array, scope.first_lane(offset))
            parts = [
                fn.load(fn.offset(pointer, k, elem) if k else pointer, elem, 1, self._tags(array))
                for k in range(count)
            ]
        else:
            gather = functools.partial(self._gather, array, offset, lanes)
            if stride is None:
                parts = gather()
            elif not isinstance(stride, int) or abs(stride) * count > _MAX_INTERLEAVE:
                parts = self._by_fullness(gather, gather)
            else:
                pointer = self._pointer(array, scope.first_lane(offset))
                whole = functools.partial(
                    self._load_span, array, pointer, stride * count, lanes.count
                )
                if stride == count == 1 and lanes.mask is not None and self._has_masks(elem):
                    parts = [self._load_masked(pointer, elem, lanes)]
                elif stride == count == 1 and lanes.active is not None:
                    copied = functools.partial(self._load_by_copy, pointer, elem, lanes)
                    parts = self._by_fullness(whole, copied)
                else:
                    parts = self._by_fullness(whole, gather)
        if array.type.dtype.kind == "b":
            return fn.icmp("ne", parts[0], 0)
        return parts[0] if count == 1 else (parts[0], parts[1])

    def _load_masked(self, pointer: Reg, elem: str, lanes: Lanes) -> Reg:
        assert lanes.mask is not None
        idle = self.fn.const(elem, 0) if lanes.diverges else self.fn.load(pointer, elem)
        return self._masked("load", self.fn.splat(idle, lanes.count), pointer, lanes.mask)

    def _copy(self, target: Reg, source: Reg, elem: str, lanes: Lanes) -> None:
        """Move the active lanes, on a CPU that has no masks for such narrow elements."""
        assert lanes.active is not None
        size, is_volatile = lanes.active * (bits_of(elem) // 8), self.fn.const("i1", 0)
        self.fn.call("llvm.memcpy.p0.p0.i64", "void", target, source, size, is_volatile)

    def _load_by_copy(self, pointer: Reg, elem: str, lanes: Lanes) -> list[Reg]:
        fn, items = self.fn, self.fn.alloca(elem, count=lanes.count)
        fn.store(fn.splat(fn.load(pointer, elem), lanes.count), items)
        self._copy(items, pointer, elem, lanes)
        return [fn.load(items, elem, lanes.count)]

    def _load_span(self, array: Value, pointer: Reg, step: int, lanes: int) -> list[Reg]:
        """Load exactly the memory between the first lane and the last, and pick from it."""
        fn, (elem, count) = self.fn, _memory_type(array)
        low = min(0, step * (lanes - 1))
        span = abs(step) * (lanes - 1) + count
        starts = [min(start, span - lanes) for start in range(0, span, lanes)]
        vectors = [
            fn.load(
                fn.offset(pointer, low + at, elem) if low + at else pointer,
                elem,
                lanes,
                self._tags(array),
            )
            for at in starts
        ]
        if step == 1:
            return vectors

        def pick(position: int) -> int:
            chunk = position // lanes
            return chunk * lanes + position - starts[chunk]

        return [
            self._joined(vectors, [pick(step * k + part - low) for k in range(lanes)])
            for part in range(count)
        ]

    def _lane_pointers(self, array: Value, offset: Index) -> list[Reg] | None:
        """Each lane's address, where all may be used.

        Plain loads and stores beat the gather and scatter instructions on most CPUs.
        """
        fn, lanes, stride = self.fn, self.scope.lanes, self._stride(offset)
        if lanes is None or lanes.count > _MAX_GATHERED or lanes.diverges:
            return None
        if stride is None:
            # Lanes come out of a vector quickest through memory.
            table = fn.alloca("i64", count=lanes.count)
            fn.emit(f"store volatile {self.scope.index(offset)}, {table}")
            places = (fn.offset(table, k, "i64") for k in range(lanes.count))
            return [self._pointer(array, fn.load(place, "i64")) for place in places]
        if lanes.mask is not None and not self._is_full:
            return None
        first = self.scope.first_lane(offset)
        shifts = (self.scope.index(stride * k) for k in range(1, lanes.count))
        start, (elem, count) = self._pointer(array, first), _memory_type(array)
        return [start, *(fn.offset(start, shift, f"[{count} x {elem}]") for shift in shifts)]

    def _assemble(self, array: Value, pointers: Sequence[Reg]) -> list[Reg]:
        fn, (elem, count), lanes = self.fn, _memory_type(array), len(pointers)
        items = [fn.load(pointer, elem, count, self._tags(array)) for pointer in pointers]
        if count > 1:
            pairs = self._joined(items, range(2 * lanes))
            return [fn.shuffle(pairs, None, range(part, 2 * lanes, 2)) for part in (0, 1)]
        vector = fn.const(elem, 0, lanes)
        for k, item in enumerate(items):
            vector = fn.value(f"insertelement {vector}, {item}, i32 {k}", elem, lanes)
        return [vector]

    def _gather(self, array: Value, offset: Index, lanes: Lanes) -> list[Reg]:
        fn, (elem, count) = self.fn, _memory_type(array)
        if each := self._lane_pointers(array, offset):
            return self._assemble(array, each)
        pointers = self._pointer(array, self.scope.index(offset))
        places = [fn.offset(pointers, k, elem) if k else pointers for k in range(count)]
        if lanes.count > _MAX_GATHERED and not lanes.diverges:
            return [self._gather_by_loop(place, elem) for place in places]
        mask = lanes.mask if lanes.diverges and lanes.mask else fn.const("i1", 1, lanes.count)
        return [
            self._masked("gather", fn.const(elem, 0, lanes.count), place, mask) for place in places
        ]

    def _each_lane(
        self, pointers: Reg, elem: str, move: Callable[[Reg, Reg], None], items: Reg
    ) -> None:
        fn, table = self.fn, self.fn.alloca("ptr", count=pointers.lanes)
        fn.store(pointers, table)
        with fn.count(self.scope.i64(0), self.scope.i64(pointers.lanes)) as k:
            move(fn.load(fn.offset(table, k, "ptr"), "ptr"), fn.offset(items, k, elem))

    def _gather_by_loop(self, pointers: Reg, elem: str) -> Reg:
        fn, items = self.fn, self.fn.alloca(elem, count=pointers.lanes)
        self._each_lane(
            pointers, elem, lambda place, item: fn.store(fn.load(place, elem), item), items
        )
        return fn.load(items, elem, pointers.lanes)

    # Stores

    def _scatter_by_loop(self, pointers: Reg, vector: Reg) -> None:
        fn, elem = self.fn, vector.elem
        fn.store(vector, items := fn.alloca(elem, count=vector.lanes))
        self._each_lane(pointers, elem, lambda to, item: fn.store(fn.load(item, elem), to), items)

    def store(self, array: Value, index: Sequence[Index], value: Operand) -> None:
        fn, scope, lanes = self.fn, self.scope, self.scope.lanes
        offset, (elem, count) = dot(index, array.type.strides), _memory_type(array)
        parts = [
            fn.convert("zext", part, elem)
            for part in parts_of(scope.element(value, lanes.count if lanes else None))
        ]
        if lanes is None:
            pointer = self._pointer(array, scope.index(offset))
            for k, part in enumerate(parts):
                fn.store(part, fn.offset(pointer, k, elem) if k else pointer, self._tags(array))
            return
        stride = self._stride(offset)
        if self._would_be_masked(value, elem):
            parts = [*map(_opaque, parts)]
        if not isinstance(stride, int) or not 1 < stride * count <= _MAX_INTERLEAVE or stride == 1:
            self.flush(array)
            self._store_lanes(array, offset, stride, parts)
            return
        key = array, offset - constant_part(offset), stride
        if key not in self._waiting:
            self.flush(array)
        group = self._waiting.setdefault(key, {})
        if (
            group
            and max(*group, constant_part(offset)) - min(*group, constant_part(offset)) >= stride
        ):
            self.flush(array)
            group = self._waiting.setdefault(key, {})
        group[constant_part(offset)] = parts

    def _would_be_masked(self, value: Operand, elem: str) -> bool:
        """LLVM stores a choice of new or old under a mask, which is slow without AVX-512."""
        is_choice = type(value) is Value and value.node is not None and value.node.fn == "where"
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
                self._by_fullness(
                    functools.partial(self._interleave, target, base + group[0][0], fields), singly
                )

    def _interleave(self, array: Value, offset: Index, fields: Sequence[Reg]) -> None:
        lanes = fields[0].lanes
        picks = [field * lanes + k for k in range(lanes) for field in range(len(fields))]
        data = fields[0] if len(fields) == 1 else self._joined(fields, picks)
        self.fn.store(data, self._pointer(array, self.scope.first_lane(offset)), self._tags(array))

    def _store_lanes(
        self, array: Value, offset: Index, stride: Index | None, parts: list[Reg]
    ) -> None:
        lanes = self.scope.lanes
        assert lanes is not None
        scatter = functools.partial(self._scatter, array, offset, parts)
        whole = functools.partial(self._interleave, array, offset, parts)
        if stride is None:
            scatter()
        elif stride != 1:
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
            self._by_fullness(whole, scatter)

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
                    place = fn.offset(pointer, k, part.elem) if k else pointer
                    fn.store(fn.lane(part, lane), place, self._tags(array))
            return
        pointers = self._pointer(array, fn.splat(self.scope.index(offset), lanes.count))
        for k, part in enumerate(parts):
            places = fn.offset(pointers, k, part.elem) if k else pointers
            if lanes.count > _MAX_GATHERED and not lanes.diverges:
                self._scatter_by_loop(places, part)
            else:
                mask = (
                    lanes.mask if lanes.diverges and lanes.mask else fn.const("i1", 1, lanes.count)
                )
                self._masked("scatter", part, places, mask)
