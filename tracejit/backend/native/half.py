"""The float16 conversions that LLVM calls where the CPU has no instruction for them.

They belong to the C compiler's runtime, which a Python process need not have loaded.
"""

from __future__ import annotations

import struct

from tracejit.backend.builder import Function, Module, Reg
from tracejit.backend.target import host
from tracejit.float_errors import OVERFLOW
from tracejit.platforms import calls

_SIGN, _INFINITY, _QUIET_NAN, _SMALLEST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x0400
_DROPPED_BITS = 52 - 10


def build(module: Module) -> None:
    half = calls.half_type(host().triple)
    _build_widen(module.function("__extendhfsf2", "float", [half], public=True))
    _build_narrow(module.function("__truncdfhf2", half, ["double"], public=True))
    fn = module.function("__truncsfhf2", half, ["float"], public=True)
    fn.ret(fn.call("__truncdfhf2", half, fn.convert("fpext", fn.parameters[0], "double")))


def _bits(value: float) -> int:
    return int.from_bytes(struct.pack(">d", value))


def _build_widen(fn: Function) -> None:
    bits = fn.convert("zext", fn.convert("bitcast", fn.parameters[0], "i16"), "i32")
    size = bits & (_SIGN - 1)
    normal = (size << 13) + ((127 - 15) << 23)
    subnormal = fn.convert("bitcast", fn.convert("sitofp", size, "float") * 2.0**-24, "i32")
    result = fn.select(fn.icmp("ult", size, _SMALLEST_NORMAL), subnormal, normal)
    result = fn.select(fn.icmp("uge", size, _INFINITY), size << 13 | 0x7F800000, result)
    fn.ret(fn.convert("bitcast", result | (bits & _SIGN) << 16, "float"))


def _build_narrow(fn: Function) -> None:
    bits = fn.convert("bitcast", fn.parameters[0], "i64")
    size = bits & (2**63 - 1)
    kept = size >> _DROPPED_BITS

    def finish(result: Reg) -> None:
        signed = result | (bits >> 48) & _SIGN
        fn.ret(fn.convert("bitcast", fn.convert("trunc", signed, "i16"), fn.returns))

    with fn.when(fn.icmp("ugt", size, _bits(float("inf")))):
        finish(kept & (_SMALLEST_NORMAL - 1) | _QUIET_NAN)
    with fn.when(fn.icmp("uge", size, _bits(65520.0))):
        with fn.when(fn.icmp("ne", size, _bits(float("inf")))):
            fn.call("tj_raise_flags", "void", fn.const("i32", OVERFLOW))
        finish(size.like(_INFINITY))
    with fn.when(fn.icmp("ult", size, _bits(2.0**-14))):
        # Doubles near 2**28 are as far apart as subnormal halves, so the sum rounds for us.
        rounded = fn.convert("bitcast", size, "double") + 2.0**28
        finish(fn.convert("bitcast", rounded, "i64") - _bits(2.0**28))
    to_even = (kept & 1) + ((1 << (_DROPPED_BITS - 1)) - 1)
    finish((size - ((1023 - 15) << 52) + to_even) >> _DROPPED_BITS)
