"""What loads and stores share: addresses, lane by lane, and masks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracejit import tuning
from tracejit.backend import elements
from tracejit.backend.builder import Reg, bits_of
from tracejit.backend.emit.scope import Lanes, Scope
from tracejit.ir.poly import Index, dot, split
from tracejit.ir.values import Value

#: Arguments of `llvm.prefetch`.
_NEAREST_CACHE, _DATA = 3, 1


def memory_type(array: Value) -> tuple[str, int]:
    """The type of an item's parts, and their number."""
    dtype = array.type.dtype
    return "i8" if dtype.kind == "b" else elements.elem_of(dtype), 1 + (dtype.kind == "c")


def alignment(array: Value) -> int:
    """What the address of each part of an element is a multiple of."""
    return 1 if array.type.is_packed else bits_of(memory_type(array)[0]) // 8


def _stride_type(array: Value) -> str:
    """The type that a stride of one steps over."""
    elem, count = memory_type(array)
    return "i8" if array.type.is_packed else elem if count == 1 else f"[{count} x {elem}]"


def opaque(vector: Reg) -> Reg:
    """Hide a masked load's result, or a masked store's operand, from LLVM, at no cost.

    LLVM 22 folds a select on the same mask into a load, and makes the new load where the select is,
    even if a store to that memory lies between them. And where a store's mask is constant, it
    computes the idle lanes from whatever is at hand, which may raise a flag.
    """
    return vector.fn.opaque(vector)


class Addressing:
    """Turns an array and its indices into addresses, and emits masked accesses to them."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.fn = scope, scope.fn
        #: True while `_by_fullness` writes the branch in which every lane is active.
        self._is_full = False

    def _tags(self, array: Value) -> str:
        number = self.scope.kernel.buffers.alias_class(array)
        if number is None:
            return ""
        # Each function counts from 0, so that equal loops over other arrays have equal code.
        number = self.scope.tag_numbers.setdefault(number, len(self.scope.tag_numbers))
        kind = f'!{{!"array {number}", !{{!"arrays"}}}}'
        return f", !tbaa !{{{kind}, {kind}, i64 0}}"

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
        return self.fn.offset(self.scope.handle(array).data, offset, _stride_type(array))

    def prefetch(self, array: Value, index: Sequence[Index], *, is_store: bool) -> None:
        """Ask for as many lines, some way ahead, as this step of a vectorised loop covers."""
        fn, lanes, offset = self.fn, self.scope.lanes, dot(index, array.type.strides)
        if lanes is not None and isinstance(stride := self._stride(offset), int):
            start = self._pointer(array, self.scope.first_lane(offset))
            options = [fn.const("i32", x) for x in (is_store, _NEAREST_CACHE, _DATA)]
            for line in range(0, lanes.count * stride * array.type.stride_unit, tuning.CACHE_LINE):
                address = fn.offset(start, tuning.PREFETCH_DISTANCE + line)
                fn.call("llvm.prefetch.p0", "void", address, *options)

    def _read(self, array: Value, pointer: Reg, parts: int = 1) -> Reg:
        """Load so many adjacent parts of elements."""
        elem = memory_type(array)[0]
        return self.fn.load(pointer, elem, parts, self._tags(array), alignment(array))

    def _write(self, array: Value, value: Reg, pointer: Reg) -> None:
        self.fn.store(value, pointer, self._tags(array), alignment(array))

    def _part(self, pointer: Reg, k: int, elem: str) -> Reg:
        """The address of an element's part: 1 for the imaginary one, and otherwise 0."""
        return self.fn.offset(pointer, k, elem) if k else pointer

    def _has_masks(self, elem: str) -> bool:
        features = self.fn.module.features
        return "avx512bw" in features or ("avx2" in features and bits_of(elem) >= 32)

    def _by_fullness(self, full: Callable[[], Any], partial: Callable[[], Any]) -> Any:
        """Emit `full()` for a step with no idle lane, else `partial()`, and merge the results."""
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

    def _masked(self, name: str, data: Reg, pointer: Reg, mask: Reg, aligned: int = 0) -> Reg:
        """Call `llvm.masked.<name>`. `data` is what to store, or what idle lanes load."""
        callee = f"llvm.masked.{name}.{data.suffix}.{pointer.suffix}"
        align = self.fn.const("i32", aligned or bits_of(data.elem) // 8)
        if name in ("load", "gather"):
            loaded = self.fn.call(callee, data.elem, pointer, align, mask, data, lanes=data.lanes)
            return opaque(loaded) if name == "load" else loaded
        data = opaque(data) if name == "store" else self.fn.fence(data)
        return self.fn.call(callee, "void", data, pointer, align, mask)

    def _copy(self, target: Reg, source: Reg, elem: str, lanes: Lanes) -> None:
        """Move the active lanes, on a CPU that has no masks for such narrow elements."""
        assert lanes.active is not None
        size, is_volatile = lanes.active * (bits_of(elem) // 8), self.fn.const("i1", 0)
        self.fn.call("llvm.memcpy.p0.p0.i64", "void", target, source, size, is_volatile)

    def _active_among(self, numbers: Sequence[int]) -> Reg:
        """A mask that says, for each lane in `numbers`, whether that lane is active."""
        fn, lanes = self.fn, self.scope.lanes
        assert lanes is not None and lanes.active is not None
        active = fn.splat(fn.convert("trunc", lanes.active, "i32"), len(numbers))
        return fn.icmp("slt", fn.vector("i32", numbers), active)

    def _lane_pointers(self, array: Value, offset: Index) -> list[Reg] | None:
        """Each lane's address as a scalar, or None if there are too many or some are not valid.

        Plain loads and stores beat the gather and scatter instructions on most CPUs.
        """
        fn, lanes, stride = self.fn, self.scope.lanes, self._stride(offset)
        if lanes is None or lanes.count > tuning.MAX_GATHERED or lanes.diverges:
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
        start = self._pointer(array, first)
        return [start, *(fn.offset(start, shift, _stride_type(array)) for shift in shifts)]

    def _each_lane(
        self, pointers: Reg, elem: str, move: Callable[[Reg, Reg], None], items: Reg
    ) -> None:
        fn, table = self.fn, self.fn.alloca("ptr", count=pointers.lanes)
        fn.store(pointers, table)
        with fn.count(self.scope.i64(0), self.scope.i64(pointers.lanes)) as k:
            move(fn.load(fn.offset(table, k, "ptr"), "ptr"), fn.offset(items, k, elem))
