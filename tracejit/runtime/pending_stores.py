"""The callbacks with which a kernel makes the pending stores of a promoted loop.

While stores are pending, no other Python code may run: it would find old values, and an update of
its own would collide with the loop's. So a kernel makes the stores before it lets any in: at each
look, and as it exits. At its end the driver makes them, and gives the kernel's warnings afterwards.

A signal or another thread has often been waiting for many milliseconds by then, and would get in
at the first chance. So these functions offer none. See `frontend/model/slots.py` for how.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.backend.abi.kernel_calls import FINISHED, SLOT, Saved, slots_at
from tracejit.frontend.model import slots
from tracejit.hidden_frames import starts_uninterrupted
from tracejit.ir.kernels import promoted_loop
from tracejit.ir.nodes import Node
from tracejit.ir.originals import np
from tracejit.ir.python.expressions import Speller
from tracejit.ir.python.spelling import spell_operation
from tracejit.ir.support import Exit, subscripted
from tracejit.ir.values import Value, is_array, values_in
from tracejit.runtime.tracebacks import DRIVER_FILE

#: A patient poll looks four times a second.
_MOST_SKIPPED_LOOKS = 20
_CALL, _LEN = subscripted(operator.call), subscripted(len)
#: What lies at an address: the bytes of a slot, a word, or an object.
_BYTES, _WORD, _OBJECT = (
    subscripted(kind.from_address)
    for kind in (ctypes.c_ubyte * SLOT, ctypes.c_int64, ctypes.py_object)
)


def _function(parameters: str, text: str, speller: Speller) -> Callable[..., Any]:
    code = compile(f"lambda {parameters}: {text}", DRIVER_FILE, "eval")
    function: Callable[..., Any] = eval(code, speller.namespace)
    return starts_uninterrupted(function)


def _speller(name: Callable[[Value], str]) -> Speller:
    speller = Speller(name)
    speller.spells_numbers = False  # `np.float64(1.0)` is a call.
    return speller


def _arguments(kernel: Node) -> dict[Value, int]:
    given = (value for x in (*kernel.inputs, *kernel.watched) for value in values_in(x))
    return {value: k for k, value in enumerate(given)}


def publisher(poll: Node) -> Callable[..., Any] | None:
    """A function of `poll.published` that makes the pending stores."""
    if not (names := {value: f"x{k}" for k, value in enumerate(poll.published)}):
        return None
    speller = _speller(names.__getitem__)
    return _function(", ".join(names.values()), speller.expression(poll.snapshot.stores), speller)


def _start_again() -> None:
    raise Exit(None)


def slot_checks(kernel: Node) -> tuple[Callable[..., Any] | None, Callable[..., Any] | None]:
    """Two functions of the kernel's arguments, for a loop that updates its places.

    Both are true if nobody else has written to those. If somebody has, the first is false, and
    the second raises an exit to the start of the loop.
    """
    if (loop := promoted_loop(kernel)) is None or not loop.updates:
        return None, None
    places, speller = _arguments(kernel), _speller(repr)
    test = " and ".join(f"x[{places[x]}].get() is x[{places[x]}].seen" for x in loop.slots)
    otherwise = f"{test} or {speller.constant(_start_again)}()"
    return _function("*x", test, speller), _function("*x", otherwise, speller)


def in_parallel_loop(kernel: Node, watcher: Callable[..., bool]) -> Callable[..., bool]:
    """The watcher of a patient poll, which cannot make the stores and so must let no thread in.

    Other threads wait for the block of iterations to end. If it will not, the kernel exits.
    """
    if (loop := promoted_loop(kernel)) is None or not loop.updates:
        return watcher
    first = _arguments(kernel)[loop.slots[0]]

    @starts_uninterrupted
    def watch(*arguments: Any) -> bool:
        if _LEN[_CALL[sys._current_frames]] == 1:
            return watcher(*arguments)
        slot: slots.Slot = arguments[first]
        slot.skipped_looks += 1
        return slot.skipped_looks < _MOST_SKIPPED_LOOKS

    return watch


def leaving(
    kernel: Node, exits: Sequence[Node], saved: Saved, warn: Callable[[int], None]
) -> Callable[..., None] | None:
    """A function of an exit's number, the flags, the address of the exports and the arguments.

    It makes the stores that are pending at that exit. At the kernel's end, it leaves the flags
    for the driver to pass to `warn`.
    """
    if (loop := promoted_loop(kernel)) is None:
        return None
    writer = _ExitStores(kernel, saved)
    compiled = functools.cache(lambda text: _function("at, x", text, writer.speller))
    storing = [compiled(writer.text(node)) for node in exits]
    first = _arguments(kernel)[loop.slots[0]]

    @starts_uninterrupted
    def leave(number: int, flags: int, address: int, *arguments: Any) -> None:
        if number == FINISHED:
            arguments[first].afterwards = warn, flags
        else:
            storing[number](address, arguments)

    return leave


@functools.cache
def _reader(dtype: Any) -> Any:
    return subscripted(functools.partial(np.frombuffer, dtype=dtype, count=1))


_cast = functools.cache(subscripted)


class _ExitStores:
    """Spells an exit's stores, given the address `at` of its exports and the arguments `x`.

    An array that was fused away, or a view, has no object yet. Its place keeps its old value
    until the handover, which makes all the stores again.
    """

    def __init__(self, kernel: Node, saved: Saved) -> None:
        self._arguments, self._saved = _arguments(kernel), saved
        self._offsets: dict[Value, int] = {}
        self.speller = _speller(self._name)

    def text(self, node: Node) -> str:
        if (stores := node.snapshot.stores) is None:
            return "None"
        exported = slots_at(node, self._saved)
        self._offsets = {x: slot * SLOT for x, slot in exported if x in node.exports}
        each = list(stores.fn.split(stores.inputs))
        has_all = self._has_objects(stores.inputs)
        texts = [self._store(store, operands, has_all) for store, operands in each]
        return spell_operation(stores.fn.outer, texts, self.speller.operand)

    def _store(self, store: Any, operands: list[Any], has_all: str) -> str:
        *leading, (making, parts) = store.split(operands)
        texts = [self.speller.operand(operand) for _, (operand,) in leading]
        value = old = f"{texts[-2]}.seen"
        if (has_own := self._has_objects(parts)) != "False":
            spell = self.speller.operand
            value = spell_operation(making, [*map(spell, parts)], spell)
            if has_all != "True":  # New keys are added in order, so all of them or none.
                is_filled = f"{old} is not {self.speller.constant(slots.ABSENT)}"
                value = f"({value} if {has_all} or {has_own} and {is_filled} else {old})"
        return spell_operation(store.outer, [*texts, value], self.speller.operand)

    def _has_objects(self, operands: Sequence[Any]) -> str:
        """A test that each array among the operands is absent or is an object already."""
        made = [x for y in operands for x in values_in(y) if x not in self._arguments]
        if not all(x in self._offsets for x in made):
            return "False"
        whole = (self._at(_BYTES, x) + "[16]" for x in made if is_array(x))
        owners = (self._at(_WORD, x) + ".value" for x in made if is_array(x))
        tests = [f"({x} or not {owner})" for x, owner in zip(whole, owners, strict=True)]
        return " and ".join(tests) or "True"

    def _at(self, reader: Any, value: Value) -> str:
        return f"{self.speller.constant(reader)}[at + {self._offsets[value]}]"

    def _name(self, value: Value) -> str:
        if value in self._arguments:
            return f"x[{self._arguments[value]}]"
        if is_array(value):
            return f"({self._at(_OBJECT, value)}.value if {self._at(_WORD, value)}.value else None)"
        kind, constant = value.type, self.speller.constant
        number = f"{constant(_reader(kind.dtype))}[{self._at(_BYTES, value)}][0]"
        return f"{constant(_cast(kind.cls))}[{number}]" if kind.weak else number
