"""The methods of `str` on one ASCII character. Any other is left to CPython."""

from __future__ import annotations

from collections.abc import Callable

from tracejit.backend.builder import Reg
from tracejit.objects.core.path import Path
from tracejit.objects.model.kinds import BOOL, CHAR
from tracejit.objects.model.values import Num, Outcome, Value
from tracejit.objects.operations.registry import intrinsic

_ASCII = 128


def _ascii(p: Path, text: Value) -> Reg | None:
    if type(text) is not Num or text.kind is not CHAR or p.failures:
        return None
    p.require(p.fn.icmp("ult", text.reg, _ASCII), "a character is not ASCII")
    return text.reg


def _passes(point: Reg, test: Callable[[str], bool]) -> Reg:
    """Look a code point up in two words, which have a bit for each character that passes."""
    fn = point.fn
    low, high = (
        fn.const("i64", sum(test(chr(start + k)) << k for k in range(64))) for start in (0, 64)
    )
    word = fn.select(fn.icmp("ult", point, 64), low, high)
    return fn.icmp("ne", (word >> (point & 63)) & 1, 0)


def _register_test(test: Callable[[str], bool]) -> None:
    @intrinsic(test)
    def handler(p: Path, text: Value) -> Outcome:
        point = _ascii(p, text)
        return Num(BOOL, _passes(point, test)) if point else None


def _register_case(method: Callable[[str], str], changes: Callable[[str], bool]) -> None:
    @intrinsic(method)
    def handler(p: Path, text: Value) -> Outcome:
        point = _ascii(p, text)
        return Num(CHAR, p.fn.select(_passes(point, changes), point ^ 32, point)) if point else None


for _name in ("alnum", "alpha", "decimal", "digit", "lower", "numeric", "space", "upper"):
    _register_test(getattr(str, f"is{_name}"))
_register_case(str.lower, str.isupper)
_register_case(str.upper, str.islower)
