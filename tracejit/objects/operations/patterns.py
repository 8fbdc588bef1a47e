"""The instructions of a `match` statement, which are decided by the subject's class.

They have no translation, so a frame can be handed over only before one. Each changes the stack
itself, after all its checks.
"""

from __future__ import annotations

from typing import Any

from tracejit.frontend import bytecode
from tracejit.frontend.classes import ABSENT
from tracejit.objects.core import boxing, links
from tracejit.objects.core.narrowing import class_of, loaded, resolve
from tracejit.objects.core.path import Ended, Path
from tracejit.objects.model.values import NONE, Call, Const, Value
from tracejit.objects.native import access
from tracejit.objects.operations import attributes, mappings, operators, sequences

#: A class's flags: which patterns it suits, and whether its one positional pattern gets itself.
_IS_SEQUENCE, _IS_MAPPING, _MATCHES_SELF = 1 << 5, 1 << 6, 1 << 22


def _undecided(p: Path) -> Ended:
    return p.give_up("this pattern")


def _subject(p: Path, depth: int = 1) -> tuple[Value, Any]:
    subject = resolve(p, p.frame.stack[-depth])
    if (cls := class_of(p, subject)) is None:
        raise _undecided(p)
    return subject, cls


def _has_flag(p: Path, flag: int) -> None:
    cls = _subject(p)[1]
    p.frame.stack.append(Const(bool(p.assume(links.pattern_flags, cls) & flag)))


def _length(p: Path) -> None:
    found = operators.length(p, _subject(p)[0])
    if found is None or isinstance(found, Call):
        raise _undecided(p)
    p.frame.stack.append(found)


def _names(p: Path, pattern: type, count: int) -> list[str | None]:
    """The attributes that positional patterns stand for. None stands for the subject."""
    names = p.in_class(pattern, "__match_args__") if count else ()
    if names is ABSENT and count == 1 and pattern.__flags__ & _MATCHES_SELF:
        return [None]
    if type(names) is not tuple or len(names) < count or {*map(type, names)} - {str}:
        raise _undecided(p)
    return list(names[:count])


def _match_class(p: Path) -> None:
    frame, (subject, _) = p.frame, _subject(p, 3)
    pattern, keywords = resolve(p, frame.stack[-2]), frame.stack[-1]
    is_plain = type(pattern) is Const and type(pattern.value) is type and not p.failures
    found = attributes.is_instance(p, subject, pattern) if is_plain else None
    if type(found) is not Const or type(pattern) is not Const or type(keywords) is not Const:
        raise _undecided(p)
    if not found.value:
        frame.stack[-3:] = [NONE]
        return
    count = bytecode.listing(frame.code).origins[frame.index][-1].arg
    names, parts = [*_names(p, pattern.value, count), *keywords.value], list[Value]()
    for name in names:
        part = subject if name is None else attributes.load(p, subject, Const(name))
        if part is None or isinstance(part, Call) or names.count(name) > 1:
            raise _undecided(p)
        parts.append(part)
    frame.stack[-3:] = [p.new_tuple(parts)]


def _match_keys(p: Path) -> None:
    (subject, cls), keys = _subject(p, 2), p.frame.stack[-1]
    is_plain = type(keys) is Const and len(set(keys.value)) == len(keys.value)
    if cls is not dict or not is_plain or p.failures:
        raise _undecided(p)
    table, parts = boxing.real(p, subject), []
    for key in sequences.known_items(p, keys) or ():
        if (slot := mappings.find(p, table, key)) is None:
            raise _undecided(p)
        p.fn.branch(access.is_null(slot), lacks := p.fn.label(), has := p.fn.label())
        other = p.branch_off(lacks)
        other.frame.stack.append(NONE)
        other.frame.index, other.has_moved = p.frame.index + 1, True
        p.fn.begin(has)
        parts.append(loaded(p, access.held(slot), table.shape.part("item")))
    p.frame.stack.append(p.new_tuple(parts))


HANDLERS = {
    "MATCH_SEQUENCE": lambda p: _has_flag(p, _IS_SEQUENCE),
    "MATCH_MAPPING": lambda p: _has_flag(p, _IS_MAPPING),
    "GET_LEN": _length,
    "MATCH_CLASS": _match_class,
    "MATCH_KEYS": _match_keys,
}
