"""Memory for a kernel's arrays. An allocation in a loop reuses that of the last iteration."""

from __future__ import annotations

from collections.abc import Callable

from tracejit import tuning
from tracejit.backend.abi import layouts
from tracejit.backend.builder import Reg
from tracejit.backend.emit import python_api
from tracejit.backend.emit.python_api import Gil, is_null, null
from tracejit.backend.emit.scope import Handle, Scope
from tracejit.backend.native.memory import MIDDLING
from tracejit.ir.poly import interval
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import Value


class Allocator:
    """Emits the allocations of one native function, and frees what is left when it ends."""

    def __init__(self, scope: Scope, gil: Gil, fail_if: Callable[[Reg], None]) -> None:
        self._scope, self._fn, self._gil, self._fail_if = scope, scope.fn, gil, fail_if
        self._may_be_published = any(poll.published for poll in scope.kernel.polls)
        self._owner_slots: dict[Value, Reg] = {}
        #: For each array, its slots: the block or ndarray in use, and a block's capacity.
        self._slots: dict[Value, list[tuple[Reg, Reg]]] = {}

    def owner_slot(self, result: Value) -> Reg:
        """The variable that holds the owner of the array that a region's result now names."""
        if result not in self._owner_slots:
            self._owner_slots[result] = self._fn.variable(null(self._fn))
        return self._owner_slots[result]

    def allocate(self, array: Value, repeated: bool, zeroed: bool) -> Handle:
        fn, buffers, kind = self._fn, self._scope.kernel.buffers, array.type
        holders = buffers.holders.get(array, []) if repeated else []
        size = kind.size * kind.dtype.itemsize
        if (
            array not in buffers.escaping
            and not (holders or zeroed)
            and isinstance(size, int)
            and size <= tuning.MAX_ON_STACK
        ):
            block = fn.alloca("i8", count=max(size, 2))
            return Handle(block, block, fn.const("i1", 1))
        if array not in self._slots:
            count = len(holders) + 1
            self._slots[array] = [
                (fn.variable(null(fn)), fn.variable(fn.const("i64", 0))) for _ in range(count)
            ]
        slot, capacity = self._free_slot(array, holders)
        if array in buffers.escaping:
            if repeated:
                is_whole = self._reused_ndarray(array, slot, capacity, zeroed)
            else:
                self._gil.acquire()
                self._new_ndarray(array, slot, zeroed)
                is_whole = fn.const("i1", 1)
            owner = fn.load(slot, "ptr")
            return Handle(owner, python_api.field(owner, layouts.ARRAY_DATA), is_whole)
        if repeated and not zeroed:
            self._reused_scratch(array, slot, capacity)
            block = fn.load(slot, "ptr")
        else:
            if repeated:
                self._release(array, fn.load(slot, "ptr"))
            allocate = "tj_zeros" if zeroed else "tj_allocate"
            fn.store(block := fn.call(allocate, "ptr", self._bytes(array) + 1), slot)
            self._fail_if(is_null(block))
        return Handle(block, block, fn.const("i1", 1))

    def _free_slot(self, array: Value, holders: list[Value]) -> tuple[Reg, Reg]:
        """Choose a slot whose memory none of the `holders` still names.

        The holders are the results of regions that may carry the array from an earlier iteration.
        There is one more slot than there are holders, so one is always free.
        """
        fn, (chosen, *others) = self._fn, self._slots[array]
        held = [fn.load(self.owner_slot(holder), "ptr") for holder in holders]
        for slots in others:
            owner, in_use = fn.load(slots[0], "ptr"), fn.const("i1", 0)
            for other in held:
                in_use = in_use | fn.icmp("eq", owner, other)
            in_use = in_use & ~is_null(owner)
            chosen = (
                fn.select(in_use, chosen[0], slots[0]),
                fn.select(in_use, chosen[1], slots[1]),
            )
        return chosen

    def _bytes(self, array: Value) -> Reg:
        """The array's size in bytes. If that overflows, a size that no allocation can satisfy."""
        fn, scope = self._fn, self._scope
        kind = array.type
        if interval(kind.size)[1] < 2**56:
            return scope.index(kind.size * kind.dtype.itemsize)
        if kind.ndim == 1:
            return fn.intrinsic("smin", scope.index(kind.size), 2**58) * int(kind.dtype.itemsize)
        total, rough = scope.i64(kind.dtype.itemsize), fn.const("double", 1.0)
        for size in kind.shape:
            total = total * scope.index(size)
            rough = rough * fn.convert("sitofp", scope.index(size), "double")
        return fn.select(fn.fcmp("olt", rough, 2.0**56), total, 2**62)

    def _reused_scratch(self, array: Value, slot: Reg, capacity: Reg) -> None:
        fn, wanted = self._fn, self._bytes(array)
        with fn.when(fn.icmp("sge", wanted, fn.load(capacity, "i64")), rare=True):
            self._fail_if(is_null(fn.call("tj_grow", "ptr", slot, capacity, wanted)))

    def _has_shape(self, owner: Reg, array: Value) -> Reg:
        fn, sizes = self._fn, python_api.field(owner, layouts.ARRAY_DIMENSIONS)
        same = fn.const("i1", 1)
        for k, size in enumerate(array.type.shape):
            actual = fn.load(fn.offset(sizes, k, "i64"), "i64")
            same = same & fn.icmp("eq", actual, self._scope.index(size))
        return same

    def _new_ndarray(self, array: Value, slot: Reg, zeroed: bool) -> None:
        scope, kind = self._scope, array.type
        if zeroed:
            new = python_api.new_zeros(scope, kind)
        elif kind.dtype.names:
            new = python_api.new_array(scope, kind, descriptor=scope.values[array.node.descriptor])
        elif estimate(kind.size) * kind.dtype.itemsize >= MIDDLING.start // 2:
            data = self._fn.call("tj_result_memory", "ptr", self._bytes(array))
            new = python_api.new_array(scope, kind, data)
            self._fn.call("tj_adopt_memory", "void", new, data)
        else:
            new = python_api.new_array(scope, kind)
        self._fn.store(new, slot)
        self._fail_if(is_null(new))

    def _reused_ndarray(self, array: Value, slot: Reg, capacity: Reg, zeroed: bool) -> Reg:
        """Put an ndarray in the slot, reusing the old one if possible. Returns `Handle.is_whole`.

        An array that Python sees only if the kernel exits may reuse a larger ndarray of another
        shape. It is then a view. An array of zeros is always new.
        """
        fn, wanted, fits = self._fn, self._bytes(array), self._fn.alloca("i1")
        old = fn.load(slot, "ptr")
        fn.store(fn.const("i1", 0), fits)
        with fn.when(~is_null(old)), self._scope.nested():
            fn.store(self._has_shape(old, array), fits)
            if self._may_be_published:
                self._forget_if_shared(old, fits, capacity)
        serves = fn.load(fits, "i1")
        if array not in self._scope.kernel.buffers.returned:
            serves = serves | fn.icmp("slt", wanted, fn.load(capacity, "i64"))
        with fn.when(fn.const("i1", 1) if zeroed else ~serves, rare=True), self._scope.nested():
            was_released = self._gil.acquire()
            fn.call("Py_DecRef", "void", old)
            self._new_ndarray(array, slot, zeroed)
            self._gil.release(was_released)
            fn.store(wanted + 1, capacity)
            fn.store(fn.const("i1", 1), fits)
        return fn.load(fits, "i1")

    def _forget_if_shared(self, owner: Reg, fits: Reg, capacity: Reg) -> None:
        """Do not reuse an array that a poll has stored where Python may still be holding it."""
        fn = self._fn
        count = fn.value(f"load volatile i32, {owner}", "i32")  # The low half of its references.
        with fn.when(fn.icmp("ne", count, 1), rare=True):
            fn.store(fn.const("i1", 0), fits)
            fn.store(self._scope.i64(0), capacity)

    def free(self, array: Value) -> None:
        if array in self._scope.kernel.buffers.escaping:
            self._gil.acquire()
        for slot, capacity in self._slots.get(array, ()):
            self._release(array, self._fn.load(slot, "ptr"))
            self._fn.store(null(self._fn), slot)
            self._fn.store(self._scope.i64(0), capacity)

    def _release(self, array: Value, block: Reg) -> None:
        release = "Py_DecRef" if array in self._scope.kernel.buffers.escaping else "tj_free"
        self._fn.call(release, "void", block)

    def free_all(self) -> None:
        """Free everything. Only a kernel has ndarrays to free, and it holds the GIL by now.

        Every way out of the function leads here. A volatile load keeps each slot in memory, where
        a register would need a phi with an entry for each of those ways.
        """
        for array, slots in self._slots.items():
            for slot, _ in slots:
                self._release(array, self._fn.value(f"load volatile ptr, {slot}", "ptr"))
