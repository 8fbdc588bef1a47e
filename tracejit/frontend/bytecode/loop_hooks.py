"""A function's body with a way out at the header of each loop.

The frame's `.state` slot holds a *hook*. Each header gains this, in effect:

    if hook.is_due(header):
        for slot in (*reversed(stack), *cells):
            hook(slot)
        return hook.leave(header)

The frame simply returns, so no `finally` runs. Whoever called it carries on from that header.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING

from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.bytecode.native import VERSION, Native

if TYPE_CHECKING:
    from tracejit.frontend.bytecode.reenter import Prologue

#: Whether a call takes a NULL in place of its first argument, and so an empty slot can be passed.
CAN_PASS_NULL = VERSION >= (3, 13)


def with_hooks(writer: Prologue, natives: list[Native], depths: Mapping[int, int]) -> list[Native]:
    """Copy `natives`, with a test before each header. `depths` gives the stack at each."""
    copies = {native: dataclasses.replace(native) for native in natives}
    headers = {writer.decoded.origins[index][0]: index for index in depths}
    tests = {
        first: _test(writer, index, depths[index], copies[first])
        for first, index in headers.items()
    }

    def arrival(target: Native) -> Native:
        return tests[target][0] if target in tests else copies[target]

    added = [native for test in tests.values() for native in test]
    for native in copies.values():
        native.target = native.target and arrival(native.target)
    for native in (*copies.values(), *added):
        if native.handler:
            target = arrival(native.handler.target)
            native.handler = dataclasses.replace(native.handler, target=target)
    return [x for native in natives for x in (*tests.get(native, ()), copies[native])]


def _test(writer: Prologue, header: int, depth: int, onward: Native) -> list[Native]:
    decoded, outer = writer.decoded, writer.natives
    test: list[Native] = []
    writer.natives = test

    def call(method: str) -> None:
        writer.emit("LOAD_DEREF", len(decoded.slots))
        writer.apply(operator.methodcaller(method, header), 1)

    def pass_top() -> None:
        writer.emit("LOAD_DEREF", len(decoded.slots))
        writer.encode([(Opcode.SWAP, 2), (Opcode.CALL, (0, ()))])
        writer.emit("POP_TOP")

    call("is_due")
    writer.branch("FALSE", header)
    next(native for native in test if native.target).target = onward
    for native in test:
        native.handler = onward.handler
    for _ in range(depth):
        pass_top()
    for slot, name in enumerate(decoded.slots):
        if name in decoded.cells:
            writer.emit("LOAD_FAST" if VERSION >= (3, 13) else "LOAD_CLOSURE", slot)
            pass_top()
    call("leave")
    writer.emit("RETURN_VALUE")
    for native in test:
        native.location = onward.location
    writer.natives = outer
    return test
