"""How a kernel lets Python run before it has ended: its polls, and its batches of appends.

A kernel's `self` is a tuple of callables:

- The first is told of an exit or of floating-point flags, as `(exit number, flags, address of
  the exported values, pending exception)`. For an exit it returns the exception to raise.
- The second is called in the kernel's place when arrays that it assumes to be apart overlap, or
  when the thread does not round to nearest.
- Three more serve a promoted loop. One is called ahead of the first as the kernel leaves, and two
  check the loop's slots. See `runtime/pending_stores.py`.
- Each poll has one more, which says whether the reads that it watches still hold.
- After those, each has one that makes its pending stores, or None.
"""

from __future__ import annotations

from tracejit.backend.builder import Reg
from tracejit.backend.emit import python_api
from tracejit.backend.emit.appends import PendingAppends
from tracejit.backend.emit.body import NO_MEMORY
from tracejit.backend.emit.exports import Exporting
from tracejit.backend.emit.fingerprints import Fingerprint
from tracejit.backend.emit.python_api import is_null, null
from tracejit.backend.native import poll
from tracejit.ir.nodes import Node, poll_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.values import Value, is_array

#: Positions among the callables.
REPORT, OTHERWISE, LEAVING, ARE_UNDISTURBED, REQUIRE_UNDISTURBED, WATCHERS = range(6)


class Callbacks(Exporting):
    """Emits the calls that a kernel makes into Python. A task makes none of its own."""

    def prepare_to_poll(self) -> None:
        fn, kernel = self.fn, self.kernel
        appends = [node for node in walk(kernel.body) if node.op is Op.APPEND]
        self.appends = PendingAppends(self, appends) if appends else None
        self._takes_gil = any(node.needs_gil for node in walk(kernel.body))
        if kernel.polls:
            self._lookout = poll.new_lookout(fn, *fn.parameters[1:])
        #: Hashes of the arrays that were read ahead of the enclosing loops.
        self._fingerprints: list[Fingerprint] = []
        self._read_ahead: list[Value] = []
        self._reads_ahead = any(node.read_ahead for node in walk(kernel.body))

    def emit_append(self, node: Node) -> None:
        assert self.appends is not None
        with self.fn.when(self.appends.note(node), rare=True), self.nested():
            self.gil.release(self.return_to_python())

    def lookout_for(self, node: Node, *, for_tasks: bool) -> Reg:
        if self.appends is not None:  # A handler sees every append so far.
            with self.fn.when(self.appends.has_entries()), self.nested():
                self.gil.release(self.return_to_python())
        callback = self.callback(WATCHERS + self.kernel.polls.index(node.original))
        poll.aim(self._lookout, callback, is_patient=for_tasks or node.patient)
        if self._reads_ahead:
            arrays = dict.fromkeys(self._read_ahead if node.can_exit else ())
            poll.protect(self._lookout, [self._occupied(array) for array in arrays])
        return self._lookout

    def call_poll(self, node: Node) -> None:
        if self._takes_gil:  # The kernel may be holding it, which would starve other threads.
            self.gil.release()
        before = poll.next_look(self._lookout)
        if node.original.published:
            self._publish_and_poll(node)
        else:
            super().call_poll(node)
        for fingerprint in self._fingerprints if node.can_exit else ():
            with self.fn.when(self.fn.icmp("ne", poll.next_look(self._lookout), before)):
                self.stop_at(node, fingerprint.has_changed())

    def _publish_and_poll(self, node: Node) -> None:
        """If a look is due, make the pending stores, so that handlers and threads see them."""
        fn, lookout = self.fn, self.lookout_for(node, for_tasks=False)
        with fn.when(fn.icmp("ne", fn.call("tj_look_is_due", "i32", lookout), 0)), self.nested():
            was_released, given = self.gil.acquire(), [*self.kernel.inputs, *self.kernel.watched]
            values, polls = node.original.published, self.kernel.polls
            arguments, boxes = fn.alloca("ptr", count=len(values)), []
            for k, value in enumerate(values):
                if value in given:
                    box = fn.load(fn.offset(fn.parameters[1], given.index(value), "ptr"), "ptr")
                else:
                    boxes.append(box := self.box_as_it_is(value))
                fn.store(box, fn.offset(arguments, k, "ptr"))
            with fn.when(is_null(fn.call("PyErr_Occurred", "ptr"))):
                callback = self.callback(WATCHERS + len(polls) + polls.index(node.original))
                call = callback, arguments, self.i64(len(values)), null(fn)
                fn.call("Py_DecRef", "void", fn.call("PyObject_Vectorcall", "ptr", *call))
            for box in boxes:
                fn.call("Py_DecRef", "void", box)
            must_stop = fn.alloca("i1")
            fn.store(fn.icmp("ne", fn.call("tj_poll", "i32", lookout), 0), must_stop)
            if self.updates_places:  # A thread may have run after the watcher's own test.
                with fn.when(~fn.load(must_stop, "i1")):
                    fn.store(~self.answer(ARE_UNDISTURBED), must_stop)
            self.gil.release(was_released)
            self.stop_at(node, fn.load(must_stop, "i1"))

    def emit_loop(self, node: Node) -> None:
        outer, own = self._fingerprints, poll_of(node) or node.tile_poll
        depth, arrays = len(self._read_ahead), own.read_ahead if own else ()
        self._read_ahead += arrays
        if own is not None and arrays and own.is_fingerprinted:
            extents = [self._occupied(array) for array in dict.fromkeys(arrays)]
            self._fingerprints = [*outer, Fingerprint(self.fn, extents)]
        super().emit_loop(node)
        self._fingerprints = outer
        del self._read_ahead[depth:]

    def return_to_python(self) -> Reg:
        """Take the GIL and make the pending appends. Returns whether the GIL had been released."""
        was_released = self.gil.acquire()
        if self.appends is not None:
            self.stop_if(self.appends.replay(), NO_MEMORY)
        return was_released

    def callback(self, position: int) -> Reg:
        return self.fn.call("PyTuple_GetItem", "ptr", self.fn.parameters[0], self.i64(position))

    def call_with_arguments(self, position: int) -> Reg:
        call = self.callback(position), *self.fn.parameters[1:], null(self.fn)
        return self.fn.call("PyObject_Vectorcall", "ptr", *call)

    def answer(self, position: int) -> Reg:
        """Whether a callback returns True for the kernel's arguments."""
        self.fn.call("Py_DecRef", "void", answer := self.call_with_arguments(position))
        return self.fn.icmp("eq", answer, self.fn.symbol("python.True"))

    def extent(self, array: Value) -> tuple[Reg, Reg]:
        """The addresses from the array's lowest byte to past its highest."""
        fn, kind = self.fn, array.type
        low = high = fn.convert("ptrtoint", self.handle(array).data, "i64")
        if kind.is_dense(kind.order):
            return low, low + self.index(kind.size * kind.dtype.itemsize)
        for size, stride in zip(kind.shape, kind.byte_strides, strict=True):
            reach = self.index((size - 1) * stride)
            low, high = low + fn.intrinsic("smin", reach, 0), high + fn.intrinsic("smax", reach, 0)
        return low, high + kind.dtype.itemsize

    def _occupied(self, array: Value) -> tuple[Reg, Reg]:
        """The start and end of an array's memory, which are equal if it is empty."""
        low, high = self.extent(array)
        return low, self.fn.select(self.fn.icmp("sgt", self.index(array.type.size), 0), high, low)

    def box_as_it_is(self, value: Value) -> Reg:
        if value in self.kernel.buffers.whole:
            return python_api.box_owner(self.handle(value))
        if is_array(value):
            return python_api.box_array(self, self.handle(value), value.type)
        return python_api.box(self.fn, self.element(value), value.type)
