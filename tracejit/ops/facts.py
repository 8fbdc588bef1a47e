"""Reasoning about sizes and indices.

A fact is proved from ranges; or assumed, where the example shows it and a guard can
test it before the code that relies on it; or else checked at run time.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, atoms, constant_part, interval, split, substitute
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import example_of
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.values import (
    BOOL,
    INT,
    Operand,
    Value,
    is_dynamic,
    next_serial,
    type_of,
    values_in,
)
from tracejit.ops.recorder import Recorder, latest_guard
from tracejit.reasons import ProgramRaises, Reason, Unsupported

_SEARCH_DEPTH = 6
_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)


def guard_of(operand: Operand) -> Node | None:
    """The guard that could test `operand`, or None if it is known only in mid-call."""
    guard = latest_guard(values_in(operand))
    return guard if guard is not None and example_of(operand) is not None else None


def require(guard: Node, test: Operation, *operands: object, **attrs: Any) -> Node:
    guard.body.append(Node(Op.REQUIRE, operands, test, **attrs))
    return guard.body[-1]


def _lower_bounds(rec: Recorder, index: Index, depth: int = _SEARCH_DEPTH) -> Iterator[Index]:
    """`index`, then ever simpler expressions that are no greater."""
    index = rec.canonical(index)
    yield index
    bounded = [atom for atom in atoms(index) if atom.below or atom.above]
    if not depth or not bounded:
        return
    atom = max(bounded, key=lambda atom: atom.since)
    if (parts := split(index, atom)) is None:
        return
    slope, rest = parts
    low, high = interval(slope)
    limits = (atom.below or (atom.low,)) if low >= 0 else atom.above if high <= 0 else ()
    for limit in limits:
        yield from _lower_bounds(rec, slope * limit + rest, depth - 1)


def proved(rec: Recorder, index: Index) -> bool:
    """Whether `index >= 0` is known."""
    for bound in _lower_bounds(rec, index):
        if interval(bound)[0] >= 0:
            return True
        if isinstance(bound, Poly):
            offset = constant_part(bound)
            guard = latest_guard(atoms(bound))
            test = guard and guard.floors.get(bound - offset)
            if test and test.inputs[1] + offset >= 0:
                return True
            if any(interval(bound - fact)[0] >= 0 for _, fact in rec.facts[-16:]):
                return True
    return False


def holds_on_every_path(rec: Recorder, index: Index) -> bool:
    """Whether `index >= 0` is known without what the branches and checks so far have shown."""
    learnt, rec.facts = rec.facts, []
    try:
        return proved(rec, index)
    finally:
        rec.facts = learnt


def assumed(rec: Recorder, index: Index) -> bool:
    """Whether `index >= 0` is known, or can be made a condition of the trace."""
    if proved(rec, index):
        return True
    for bound in _lower_bounds(rec, index):
        guard = guard_of(bound)
        if guard is not None and example_of(bound) >= 0:
            offset = constant_part(bound)
            varying, floors = bound - offset, guard.floors
            assert isinstance(varying, Poly)
            if varying in floors:
                floors[varying].inputs[1] = -offset
            else:
                floors[varying] = require(guard, Basic.AT_LEAST, varying, -offset)
            if varying.atom is not None and varying.atom.node.op is not Op.MAP:
                varying.atom.low = max(varying.atom.low, -offset)
            return True
    return False


def compare(rec: Recorder, fn: np.ufunc, left: Index, right: Index) -> Operand:
    """Compare Python ints, giving a constant where the answer is known."""
    if fn in (np.equal, np.not_equal):
        gap = rec.canonical(left - right)
        if gap == 0 or proved(rec, gap - 1) or proved(rec, -gap - 1):
            return (gap == 0) == (fn is np.equal)
    elif proved(rec, margin(fn, left, right)):
        return True
    elif proved(rec, -margin(fn, left, right) - 1):
        return False
    return rec.map(BOOL, fn, [left, right], scalar=True)


def margin(fn: np.ufunc, left: Index, right: Index) -> Index:
    """An integer that is not negative exactly when the comparison `fn(left, right)` holds."""
    gap = left - right if fn in (np.greater, np.greater_equal) else right - left
    return gap - 1 if fn in (np.greater, np.less) else gap


def learn_from(rec: Recorder, condition: Operand, holds: bool) -> None:
    node = getattr(condition, "node", None)
    if node and node.fn in _ORDERINGS and all(type_of(x) == INT for x in node.inputs):
        gap = rec.canonical(margin(node.fn, *node.inputs))
        rec.learn(gap if holds else -gap - 1)


def ensure(rec: Recorder, index: Index, why: str) -> None:
    """Make sure that `index >= 0`: by proof, by a guard, or else by a check at run time."""
    if not assumed(rec, index):
        offset = constant_part(index)  # Kept apart, since adding it might wrap.
        rec.check(compare(rec, np.greater_equal, index - offset, -offset), why)
        rec.learn(rec.canonical(index))


def assumed_equal(rec: Recorder, left: Index, right: Index) -> bool:
    gap = rec.canonical(left - right)
    guard = guard_of(gap)
    if guard is None or example_of(gap) != 0:
        return gap == 0
    assert isinstance(gap, Poly)
    rising = Poly({monomial: factor for monomial, factor in gap.terms.items() if factor > 0}) + 0
    require(guard, py.EQUAL, rising, rising - gap)
    atom = max(atoms(gap), key=lambda atom: (atom.since, atom.serial))
    slope, rest = split(gap, atom) or (0, 0)
    if slope in (1, -1) and atom.node.op is not Op.MAP:
        value = -rest * slope
        if all(other.node.op is not Op.MAP for other in atoms(value)):
            rec.equal = {old: substitute(new, {atom: value}) for old, new in rec.equal.items()}
            rec.equal[atom] = value
    return True


def decide_equal(rec: Recorder, left: Index, right: Index, likely: bool = False) -> bool:
    """Decide `left == right` while tracing: by proof or a guard, or else by checking `likely`."""
    if assumed_equal(rec, left, right):
        return True
    same = compare(rec, np.equal, left, right)
    if not is_dynamic(same):
        return bool(same)
    if guard_of(same) is not None:
        return bool(constant(rec, same, "a size"))
    rec.check(same if likely else compare(rec, np.not_equal, left, right), "sizes differ")
    return likely


def ensure_equal(rec: Recorder, left: Index, right: Index, why: str) -> None:
    if not decide_equal(rec, left, right, likely=True):
        raise ProgramRaises(why)


def constant(rec: Recorder, operand: object, what: str) -> Any:
    """The example of a scalar, with a guard that the scalar has that value in every call."""
    if type(operand) is Poly:
        operand = rec.canonical(operand)
    if not is_dynamic(operand):
        return operand
    guard, example = guard_of(operand), example_of(operand)
    if guard is None:
        raise Unsupported(Reason.NOT_CONSTANT, what)
    if type(operand) is Poly:
        assumed_equal(rec, operand, example)
        if not all(atom.is_size for atom in atoms(operand)):
            rec.last_fixed = next_serial()
    elif type_of(operand).dtype.kind == "b":
        require(guard, py.COPY if example else py.NOT, operand)
    else:
        require(guard, py.EQUAL.of(py.Apply(repr)), operand, repr(example))
    return example


def decide(rec: Recorder, condition: Value) -> bool:
    """The example of a condition, with a guard on it. What it implies of sizes is learnt too."""
    holds, node = bool(example_of(condition)), condition.node
    if node.op is Op.MAP and all(type_of(x) == INT for x in node.inputs):
        if node.fn in (np.equal, np.not_equal) and holds == (node.fn is np.equal):
            assumed_equal(rec, *node.inputs)
            return holds
        if node.fn in _ORDERINGS:
            gap = margin(node.fn, *node.inputs)
            if assumed(rec, gap if holds else -gap - 1):
                return holds
    return bool(constant(rec, condition, "a condition"))


def bounded(index: Index, low: int, high: int) -> Index:
    """Record the range of an atom, which must hold wherever that atom can be used."""
    if isinstance(index, Poly) and (atom := index.atom) is not None:
        atom.low, atom.high = max(atom.low, low), min(atom.high, high)
    return index


def minimum(rec: Recorder, left: Index, right: Index, assume: bool = False) -> Index:
    return _extreme(rec, np.minimum, left, right, assume)


def maximum(rec: Recorder, left: Index, right: Index, assume: bool = False) -> Index:
    return _extreme(rec, np.maximum, left, right, assume)


def _extreme(rec: Recorder, fn: np.ufunc, left: Index, right: Index, assume: bool) -> Index:
    lead = right - left if fn is np.minimum else left - right
    for holds in (proved, assumed) if assume else (proved,):
        if holds(rec, lead):
            return left
        if holds(rec, -lead):
            return right
    left, right = rec.canonical(left), rec.canonical(right)
    result = rec.integer(fn, [left, right])
    setattr(result.atom, "above" if fn is np.minimum else "below", (left, right))
    pick = min if fn is np.minimum else max
    (low, high), (other_low, other_high) = interval(left), interval(right)
    return bounded(result, pick(low, other_low), pick(high, other_high))
