"""A guard's tests of an array's class, dtype, rank and flags, as one native call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracejit.backend import machine
from tracejit.backend.abi import layouts
from tracejit.backend.builder import Module, Reg

_NAME = "is_array_like"
#: `ob_type` ends the head of an object in every build of CPython.
_CLASS = layouts.OBJECT_HEAD - 8


@functools.cache
def load(cache: bool) -> Callable[[Any, Any], bool]:
    """`test(value, pattern)`, for a pattern that `ir.support.array_pattern` made."""
    return machine.python_function(machine.load_fixed(_NAME, _build, cache), _NAME, None)


def _build() -> Module:
    module = Module(machine.host_features())
    fn = module.function(_NAME, "ptr", ["ptr", "ptr", "i64"], public=True)
    value, pattern = (fn.load(fn.offset(fn.parameters[1], k, "ptr"), "ptr") for k in (0, 1))
    words = fn.load(fn.offset(pattern, layouts.ARRAY_DATA), "ptr")
    cls, dtype, rank, mask, flags = (fn.load(fn.offset(words, k, "i64"), "i64") for k in range(5))

    def field(offset: int, elem: str) -> Reg:
        found = fn.load(fn.offset(value, offset), elem)
        return found if elem == "i64" else fn.convert("zext", found, "i64")

    def answer(truth: Reg) -> None:
        fn.ret(fn.call("PyBool_FromLong", "ptr", fn.convert("zext", truth, "i64")))

    with fn.when(fn.icmp("ne", field(_CLASS, "i64"), cls), rare=True):
        answer(fn.const("i1", 0))
    answer(
        fn.icmp("eq", field(layouts.ARRAY_DESCRIPTOR, "i64"), dtype)
        & fn.icmp("eq", field(layouts.ARRAY_RANK, "i32"), rank)
        & fn.icmp("eq", field(layouts.ARRAY_FLAGS, "i32") & mask, flags)
    )
    return module
