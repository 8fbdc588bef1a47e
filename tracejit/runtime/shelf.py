"""Compiled traces in the disk cache, so that a later process need not trace at all.

A stored trace is found by the call's surroundings, and must still pass its own guard.
"""

from __future__ import annotations

import logging
import weakref
from typing import TYPE_CHECKING

import bytecode

from tracejit.backend import disk_cache, installation
from tracejit.ir.nodes import walk
from tracejit.runtime import portable
from tracejit.runtime.options import Options
from tracejit.runtime.surroundings import Surroundings

if TYPE_CHECKING:
    from tracejit.runtime.program import Program

logger = logging.getLogger("tracejit")


class _Weak(weakref.ref[type]):
    def get(self) -> object:
        """Once the class has gone, something that no trace holds."""
        return self if (found := self()) is None else found


class Shelf:
    """The place of one trace. `name` tells it from others made in the same surroundings."""

    def __init__(self, surroundings: Surroundings, options: Options, name: str) -> None:
        self._places = surroundings.places
        # A local class may hold anything of the user's.
        self._held = [_Weak(x) if isinstance(x, type) else x for x in surroundings.objects]
        tools = installation.FINGERPRINT, bytecode.__version__
        choices = options.fastmath, options.threads
        self._key = f"trace {tools} {choices} {surroundings.digest} {name}"
        #: Whether its kernels have been compiled before, if only from other lines.
        self.was_compiled = False
        #: False for a trace that has to be made in every process.
        self.keeps_trace = True

    def _objects(self) -> list[object]:
        return [x.get() if type(x) is _Weak else x for x in self._held]

    def take(self) -> Program | None:
        stored, places = disk_cache.read(self._key), self._places
        self.was_compiled = stored is not None
        if stored is None or not stored.startswith(places):
            return None
        try:
            program: Program = portable.loads(stored[len(places) :], self._objects())
        except Exception as error:
            logger.debug("A stored trace cannot be used: %s", error)
            return None
        return program

    def put(self, program: Program) -> None:
        objects, data = self._objects(), b""
        held = set(map(id, objects))
        # Pickle would copy these, and it is their identity that matters.
        mutable = (
            operand
            for node in walk(program.trace.body)
            for operand in node.inputs
            if type(operand) in (list, dict, set) and not portable.is_everywhere(operand)
        )
        try:
            if self.keeps_trace and held.issuperset(map(id, mutable)):
                data = self._places + portable.dumps(program, objects)
        except Exception as error:
            logger.debug("%s will be traced in each process: %s", program.trace.name, error)
        if data or not self.was_compiled:
            disk_cache.write(self._key, data)
