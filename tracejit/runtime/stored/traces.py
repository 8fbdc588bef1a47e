"""Storing and loading one compiled trace.

A stored trace is found by the call's key (`key.py`), and must still pass its own guard. It is
encrypted under the user's values that its guards pin, which are not stored (see `user_data.py`).
"""

from __future__ import annotations

import logging
import marshal
import weakref
from typing import TYPE_CHECKING

from tracejit.cache import cipher, installation, store
from tracejit.ir.nodes import walk
from tracejit.runtime.options import Options
from tracejit.runtime.stored import pickling, user_data
from tracejit.runtime.stored.key import CallKey

if TYPE_CHECKING:
    from tracejit.runtime.program import Program

logger = logging.getLogger("tracejit")


class _WeakClass(weakref.ref[type]):
    def get(self) -> object:
        """The class; or once it has been collected, a placeholder that no trace refers to."""
        return self if (found := self()) is None else found


class DiskSlot:
    """The place of one trace in the disk cache. `name` tells it from others of the same key."""

    def __init__(self, key: CallKey, options: Options, name: str) -> None:
        self._places, self._data = key.places, key.data
        # A local class may keep any of the user's objects alive, so classes are held weakly.
        self._held = [_WeakClass(x) if isinstance(x, type) else x for x in key.objects]
        choices = options.fastmath, options.threads
        self._key = f"trace {installation.FINGERPRINT} {choices} {key.digest} {name}"
        #: True if an entry exists. Its kernels are then on disk, even if its trace is of no use.
        self.was_compiled = False
        #: False for a trace that has to be made in every process.
        self.keeps_trace = True

    def _objects(self) -> list[object]:
        return [x.get() if type(x) is _WeakClass else x for x in self._held]

    def _secret(self, positions: list[int]) -> bytes:
        return user_data.secret_of(self._data[k] for k in positions)

    def load(self) -> Program | None:
        stored, places = store.read(self._key), self._places
        self.was_compiled = stored is not None
        if stored is None or not stored.startswith(places):
            return None
        try:
            positions, encrypted = marshal.loads(stored[len(places) :])
            if (pickled := cipher.decrypt(self._secret(positions), encrypted)) is None:
                return None  # The trace was made for other values.
            program: Program = pickling.loads(pickled, self._objects(), self._data)
        except Exception as error:
            logger.debug("A stored trace cannot be used: %s", error)
            return None
        return program

    def save(self, program: Program) -> None:
        data = b""
        try:
            if self.keeps_trace:
                data = self._places + self._encrypted(program)
        except Exception as error:
            logger.debug("%s will be traced in each process: %s", program.trace.name, error)
        if data or not self.was_compiled:
            store.write(self._key, data)

    def _encrypted(self, program: Program) -> bytes:
        objects, among_data = self._objects(), user_data.Positions(self._data)
        held = set(map(id, objects))
        # Pickle would copy these, and it is their identity that matters.
        for operand in (x for node in walk(program.trace.body) for x in node.inputs):
            is_unlisted = type(operand) in (list, dict, set) and id(operand) not in held
            if is_unlisted and not pickling.is_well_known(operand):
                raise pickling.NotStorable(f"it holds a {type(operand).__name__}")
        pickled, nodes = pickling.dumps(program, objects, among_data)
        found = {among_data.get(value) for value in user_data.pinned(nodes)}
        if None in found:
            raise pickling.NotStorable("it depends on a value that is too deep in the call's data")
        positions = sorted(k for k in found if k is not None)
        return marshal.dumps((positions, cipher.encrypt(self._secret(positions), pickled)))
