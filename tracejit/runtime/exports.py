"""The values that a kernel leaves in its slots as it exits."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from tracejit.backend.abi.kernel_calls import SLOT, Saved, slots_at
from tracejit.ir.nodes import Node
from tracejit.ir.originals import np
from tracejit.ir.python.expressions import concrete
from tracejit.ir.values import Access, Value, is_array

Getter = Callable[[Callable[[Value], Any]], Any]


def read_exports(node: Node, saved: Saved, address: int) -> dict[Value, Getter]:
    """A getter for each exported value. Two names for one array still get one object."""
    getters: dict[Value, Getter] = {}
    first: dict[tuple[int, int], Value] = {}
    # Go backwards, so that an object is known by its view, which is listed last. That needs no
    # getter, since the driver has it or NumPy makes it.
    for value, slot in reversed(slots_at(node, saved)):
        raw = ctypes.string_at(address + slot * SLOT, SLOT)
        original = value
        if is_array(value):
            view_id = _word(raw, 3)
            original = first.setdefault((view_id, 0 if view_id else _word(raw, 0)), value)
        if original is not value:
            getters[value] = _same_as(original)
        elif not value.node.op.is_view:
            getters[value] = _Exported(value, raw).get
    return getters


def _word(raw: bytes, position: int) -> int:
    return int.from_bytes(raw[8 * position : 8 * position + 8], sys.byteorder)


def _same_as(original: Value) -> Getter:
    return lambda value_of: value_of(original)


class _Exported:
    """The bytes of one slot, from which a number or an array is made on demand."""

    def __init__(self, value: Value, raw: bytes) -> None:
        self._value, self._raw = value, raw
        self._owner: Any = None
        if is_array(value) and (owner := _word(raw, 0)):
            self._owner = ctypes.cast(owner, ctypes.py_object).value

    def get(self, value_of: Callable[[Value], Any]) -> Any:
        kind = self._value.type
        if not is_array(self._value):
            number = np.frombuffer(self._raw, kind.dtype, 1)[0]
            return number.item() if kind.weak else number
        if self._raw[16] or self._owner is None:
            return self._owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": kind.dtype.str,
            "data": (_word(self._raw, 1), kind.access == Access.READ_ONLY),
            "shape": tuple(concrete(size, value_of) for size in kind.shape),
            "strides": tuple(concrete(step, value_of) for step in kind.byte_strides),
        }
        view = np.asarray(self)  # Its base is this object, which keeps the owner alive.
        owner = self._owner
        return view if kind.dtype.names is None else view.view(owner.dtype, type(owner))
