"""Unboxed characters: `ord`, `chr`, and the methods of `str` on one that is ASCII."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tracejit.backend.builder import Reg
from tracejit.objects.core import boxing
from tracejit.objects.core.path import Path
from tracejit.objects.model.kinds import BOOL, CHAR, INT, STR
from tracejit.objects.model.values import Const, Num, Outcome, Ref, Value
from tracejit.objects.native.access import length_of
from tracejit.objects.operations import sequences
from tracejit.objects.operations.registry import intrinsic

_ASCII = 128


@intrinsic(ord)
def _code_point(p: Path, text: Value) -> Outcome:
    if type(text) is Const and type(text.value) is str and len(text.value) == 1:
        return Const(ord(text.value))
    if type(text) is Ref and text.kind is STR:
        p.expect(p.fn.icmp("eq", length_of(text.reg), 1), "a string is not one character")
        text = sequences.item_at(p, text, p.word(0))
    return Num(INT, text.reg, 21) if type(text) is Num and text.kind is CHAR else None


@intrinsic(chr)
def _from_code_point(p: Path, point: Value) -> Outcome:
    if (reg := sequences.as_index(p, point)) is None:
        return None
    p.expect(p.fn.icmp("ult", reg, 0x110000), "a code point is out of range")
    return Num(CHAR, reg)


def as_text(p: Path, value: Value) -> Value:
    """A character as a string, so that it has a string's operations."""
    is_character = type(value) is Num and value.kind is CHAR
    return replace(boxing.real(p, value), kind=STR) if is_character else value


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
