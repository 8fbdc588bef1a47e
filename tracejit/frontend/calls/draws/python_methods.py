"""The methods of `random.Random` that a kernel can call."""

from __future__ import annotations

import random
import types
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from tracejit.frontend.calls.draws.sampling import (
    INVALID,
    MAX_OPTIONS,
    is_number,
    sample,
    sample_integer,
)
from tracejit.frontend.calls.lowered import opened
from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.values import FLOAT, INT, index_in, operand_in, type_of
from tracejit.ops import facts, numbers

_ARITIES = {
    "random": (0,), "uniform": (2,), "expovariate": (1,),
    "randrange": (1, 2), "randint": (2,), "choice": (1,),
}  # fmt: skip
#: The methods of `Random` are built on these, which a program may replace.
_SOURCES = ("random", "getrandbits", "randrange", "_randbelow")


def draw(
    t: Tracer, receiver: Sym, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    if kwargs or len(args) not in _ARITIES.get(name, ()):
        return None
    items = opened(t, args[0]) if name == "choice" else args
    if type(items) not in (list, tuple) or not all(map(is_number, items)):
        return None
    kinds = set(map(type_of, items))
    if name == "choice":
        fits = len(kinds) == 1 and len(items) <= MAX_OPTIONS
    else:  # A NumPy number would change the type of the result.
        fits = kinds <= ({INT} if name in ("randint", "randrange") else {INT, FLOAT})
    if not fits or not _is_unpatched(t, receiver):
        return None
    if name == "choice":
        position, chosen = (
            index_in(sample_integer(t, receiver, 0, len(items))),
            operand_in(items[0]),
        )
        for k, item in enumerate(items[1:], 1):
            chosen = numbers.select(
                t, facts.compare(t, np.equal, position, k), operand_in(item), chosen
            )
        return chosen
    if name in ("randint", "randrange"):
        low, high = [0, *items][-2:]
        high = numbers.binary(t, np.add, high, int(name == "randint"))
        return sample_integer(t, receiver, low, high) if is_number(high, "i") else None
    for whole in (index_in(x) for x in items if type_of(x) == INT):  # Python subtracts exactly.
        numbers.within(t, whole, -numbers.EXACT, numbers.EXACT, "an int is too large for a float")
    operands = [numbers.to_float(t, operand_in(x)) for x in items]
    if name == "expovariate":
        t.check(numbers.test(t, np.not_equal, operands[0], 0.0), INVALID)
    return sample(t, receiver, name, operands, FLOAT).operand


def _is_unpatched(t: Tracer, receiver: Sym) -> bool:
    own = getattr(outside.example(receiver), "__dict__", {})
    found = {name: getattr(Random, name, None) for name in _SOURCES}
    if own.keys() & _SOURCES or not all(map(_is_pythons, found.values())):
        return False
    for name, method in found.items():
        outside.test_own(t, receiver, name, False)
        outside.test(t, Random, py.IS.of(py.GetAttr(name)), method)
    return True


def _is_pythons(method: Any) -> bool:
    if type(method) is types.FunctionType:
        return method.__globals__ is vars(random)
    return type(method) is types.MethodDescriptorType
