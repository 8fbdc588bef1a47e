"""Which of the user's strings and numbers a trace holds, so that none is stored in clear.

They get into a trace in two ways. A guard may *pin* one, as `mode == "fast"` does, and then the
trace may hold it and anything computed from it. Otherwise a number is only an *example*, which
steers speed. A stored trace refers to both kinds by their positions among the call's data.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tracejit.ir.nodes import Node, behind, is_computed
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.operations import Operation
from tracejit.ir.values import Scalar, is_dynamic, is_scalar, key_of

#: An int up to this is part of a trace's structure, as an axis or a rank is.
SMALL = 16
#: A longer string or bytes is known by its digest, and a trace that pins a vast one is not stored.
_LONG_TEXT, _VAST_TEXT = 10_000, 1 << 20


class _Digest(NamedTuple):
    cls: str
    digest: str


def kept(value: Any) -> Any:
    """What stands for a value among the call's data, which lives as long as the trace."""
    if type(value) not in (str, bytes):
        return value if is_scalar(value) else None
    if not _LONG_TEXT <= len(value) < _VAST_TEXT:
        return value if len(value) < _LONG_TEXT else None
    encoded = value if type(value) is bytes else value.encode(errors="surrogatepass")
    return _Digest(type(value).__name__, hashlib.sha256(encoded).hexdigest())


def is_small(value: Any) -> bool:
    return type(value) is bool or (type(value) is int and abs(value) <= SMALL)


def magnitude(number: int) -> int:
    """A stand-in that shows no more of an int than its sign and bit length."""
    if is_small(number):
        return number
    middle = 3 << (number.bit_length() - 2)
    return middle if number > 0 else -middle


class Positions:
    """Finds values among the data of a call."""

    def __init__(self, data: Sequence[Any]) -> None:
        self._first = {_key(value): k for k, value in reversed(list(enumerate(data)))}

    def get(self, value: Any) -> int | None:
        return self._first.get(_key(value))


def _key(value: Any) -> Any:
    if type(value) in (str, bytes) and (digest := kept(value)) is not None:
        value = digest
    if type(value) is _Digest:
        return value
    return (int, value) if type(value) is int else key_of(value)  # `repr` refuses a vast int.


def secret_of(values: Iterable[Any]) -> bytes:
    return ascii([hex(x) if type(x) is int else _key(x) for x in values]).encode()


def pinned(nodes: Iterable[Node]) -> Iterator[Any]:
    """The user's strings and numbers that the equality tests among these nodes pin."""
    for test in nodes:
        if test.op is Op.REQUIRE and _is_equality(test.fn):
            yield from _pinned_by(test)


def _is_equality(test: Operation) -> bool:
    if type(test) is py.TypeIs:
        return test.then is not None and _is_equality(test.then)
    return py.outermost(test) is py.EQUAL


def _pinned_by(test: Node) -> Iterator[Any]:
    constants = [x for x in test.inputs if not is_dynamic(x)]
    numbers = [x for x in behind(test.reads()) if type(x.type) is Scalar and not is_computed(x)]
    if not any(is_dynamic(x) and is_scalar(x) for x in test.inputs):
        items = (item for x in constants for item in (x if type(x) is tuple else [x]))
        yield from (item for item in items if type(item) in (str, bytes))
    elif not all(map(is_small, constants)):
        yield from (x.example for x in numbers if not x.is_size and not is_small(x.example))
