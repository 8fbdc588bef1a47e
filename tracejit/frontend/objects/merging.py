"""Branching, and joining the paths again.

    if c: x = a + 1          x = block:
    else: x = b                if c:
    return x * 2                 jump (a + 1)
                               jump (b)
                             return x * 2

`arm` traces one side of a branch. `leave` ends a path with a jump that has no target yet, and
saves its state in an `Edge`. `arrive` wraps the nodes since the first such jump in a BLOCK, joins
the states (see `lattice`), and gives each jump its target and operands. The block is made last
because only then is it known which variables differ.

A joined value may be tagged: a `Choice` or a `Mixed`. `split` branches again on its tag.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tracejit.frontend.model import pending
from tracejit.frontend.model.pending import Part
from tracejit.frontend.model.state import State, Tracer, Unreachable, Version
from tracejit.frontend.model.symbolic import (
    UNBOUND,
    Choice,
    Mixed,
    Ref,
    Sym,
    assemble,
    parts,
    reachable,
    tag_of,
)
from tracejit.frontend.objects.abstract_values import AbstractValue, instantiate, placeholders
from tracejit.frontend.objects.lattice import Joiner, check_contents
from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.values import BOOL, INT, Operand, type_of, value_in, values_in
from tracejit.ops import elementwise, facts, numbers
from tracejit.reasons import ProgramRaises

#: A local's name, a position on the stack, a `Part`, or the `Ref` whose contents are meant.
Slot = Any


@dataclass(eq=False)
class Edge:
    """A jump that awaits its target, and the interpreter's state at the jump."""

    jump: Node
    state: State


def leave(t: Tracer) -> Edge:
    """End the path with a jump whose target is not yet known."""
    return Edge(t.emit(Op.JUMP), t.save())


def get(state: State, slot: Slot) -> Sym:
    if type(slot) is str:
        return state.locals.get(slot, UNBOUND)
    if type(slot) is Part:
        return state.pending.parts[slot]
    return state.stack[slot] if type(slot) is int else state.heap[slot]


def has(state: State, slot: Slot) -> bool:
    """False for an object that a path has not made, or a place that it has not stored to."""
    if type(slot) is Part:
        return slot in state.pending.parts
    return type(slot) is not Ref or slot in state.heap


def arguments(joiner: Joiner, state: State, slots: dict[Slot, AbstractValue]) -> list[Any]:
    """The operands that a path passes for these slots."""
    groups = (
        joiner.arguments(abstract, get(state, slot)) if has(state, slot) else placeholders(abstract)
        for slot, abstract in slots.items()
    )
    return [operand for group in groups for operand in group]


def put(t: Tracer, slot: Slot, value: Sym) -> None:
    if type(slot) is Part:
        t.pending = t.pending.with_parts({slot: value})
    elif type(slot) is not str:
        (t.frame.stack if type(slot) is int else t.heap)[slot] = value
    elif value is UNBOUND:
        t.frame.locals.pop(slot, None)
    else:
        t.frame.locals[slot] = value


def variables(states: Sequence[State], live: frozenset[str] | None) -> list[Slot]:
    """The slots of the live locals and of the stack."""
    names = dict.fromkeys(name for state in states for name in state.locals)
    return [*(name for name in names if live is None or name in live), *range(len(states[0].stack))]


def changed_refs(states: Sequence[State], slots: Sequence[Slot], since: int) -> list[Ref]:
    """The objects to join: old ones that the region changed, and new ones still in use."""
    first = states[0].heap
    old = [
        ref
        for ref, contents in first.items()
        if ref.serial < since and any(s.heap.get(ref, contents) is not contents for s in states)
    ]
    old += [
        r
        for r, x in first.items()
        if r.serial < since and r not in old and _holds_new_values(x, since)
    ]
    found = (
        item
        for state in states
        for item in reachable([get(state, slot) for slot in (*slots, *old)], state.heap)
    )
    return [*old, *dict.fromkeys(x for x in found if type(x) is Ref and x.serial > since)]


def _holds_new_values(contents: Sym, since: int) -> bool:
    return any(
        item.serial > since if type(item) is Ref else any(v.since >= since for v in values_in(item))
        for item in reachable([contents], {})
    )


def pass_arguments(
    joiner: Joiner, edge: Edge, target: Node, merged: dict[Slot, AbstractValue]
) -> None:
    """Give a jump its target and operands.

    Conversions of the operands go in the jump's own body, until `tracer._splice_jumps` moves them
    in front of it.
    """
    edge.jump.target = target
    with joiner.t.elsewhere(edge.jump):
        edge.jump.inputs += arguments(joiner, edge.state, merged)


def arrive(t: Tracer, edges: Sequence[Edge], live: frozenset[str] | None = None) -> bool:
    """Continue tracing where these paths meet. Returns False if there are none."""
    if not edges:
        return False
    t.restore(edges[0].state)
    if len(edges) == 1 and t.body[-1] is edges[0].jump:
        t.body.pop()
        return True
    first = min(edge.jump.serial for edge in edges)
    start = len(t.body) - 1
    while t.body[start].serial > first:
        start -= 1
    inside, t.body[start:] = t.body[start:], []
    block = t.emit(Op.BLOCK)
    block.body, block.serial, block.snapshot = inside, inside[0].serial, inside[0].snapshot
    t.forget(block.serial)
    _merge(t, block, edges, live)
    return True


def _merge(t: Tracer, block: Node, edges: Sequence[Edge], live: frozenset[str] | None) -> None:
    """Make the tracer's state the join of the edges' states."""
    states, joiner = [edge.state for edge in edges], Joiner(t, block.serial)
    slots = variables(states, live)
    merged: dict[Slot, AbstractValue] = {}
    pendings = [state.pending for state in states]
    for slot in [*slots, *changed_refs(states, slots, block.serial), *pending.parts_of(pendings)]:
        if type(slot) is Ref and slot.cls is Iterator and not _is_used(t, slot, states, slots):
            continue
        present = [state for state in states if has(state, slot)]
        on_each_path = (joiner.abstract_of(get(state, slot)) for state in present)
        merged[slot] = functools.reduce(joiner.join, on_each_path)
        if type(slot) is Ref:
            check_contents(t, slot, merged[slot], block.serial)
    for edge in edges:
        pass_arguments(joiner, edge, block, merged)
    t.frame.locals, t.pending = {}, pending.where_paths_meet(*pendings)
    t.heap = {ref: contents for ref, contents in t.heap.items() if ref.serial < block.serial}
    for slot, abstract in merged.items():
        put(t, slot, instantiate(abstract, block.define))
    snapshot = t.snapshot
    if any(s.snapshot is not snapshot for s in states) or (
        snapshot and snapshot.serial > block.serial
    ):
        t.snapshot = None
    for key in dict.fromkeys(key for state in states for key in state.versions):
        version, *others = (state.version(key) for state in states)
        inside = version.guard is None or version.guard.serial > block.serial
        t.versions[key] = Version() if inside or any(x is not version for x in others) else version


def _is_used(t: Tracer, ref: Ref, states: Sequence[State], slots: Sequence[Slot]) -> bool:
    outer = t.roots(t.frames[:-1])
    return any(
        item is ref
        for state in states
        for item in reachable([*outer, *(get(state, slot) for slot in slots)], state.heap)
    )


def exit_here(t: Tracer, why: str) -> None:
    t.exiting(Op.EXIT, (), why=why)


def negation(t: Tracer, condition: Operand) -> Operand:
    node: Node = value_in(condition).node
    if node.fn is np.logical_not and type_of(node.arguments[0]) == BOOL:
        return node.arguments[0]
    return t.map(BOOL, np.logical_not, [condition], scalar=True)


@contextlib.contextmanager
def arm(t: Tracer, condition: Operand, holds: bool) -> Iterator[None]:
    """Trace the path on which `condition` equals `holds`, then continue on the other path.

    The caller must end the path. One that does nothing but exit becomes a check.
    """
    taken = condition if holds else negation(t, condition)
    state, where, index = t.save(), t.where, t.frame.index
    node = t.emit(Op.IF, [taken])
    t.branches += 1
    with t.inside(node):
        facts.learn_from(t, condition, holds)
        yield
    t.restore(state)
    t.where, t.frame.index = where, index
    last = node.body[-1]
    jumps_out = (x.op is Op.JUMP and x.target is None for x in walk(node.body))
    if last.op is Op.EXIT and last.snapshot is t.snapshot and not any(jumps_out):
        t.body.pop()
        t.branches -= 1
        t.check(negation(t, taken), last.why)
    facts.learn_from(t, condition, not holds)


def _option(t: Tracer, value: Choice | Mixed, tag: int) -> Sym:
    """What `value` is when it has this tag."""
    if isinstance(value, Choice):
        return value.options[tag]
    (kind,) = (kind for kind in value.kinds if tag_of(kind) == tag)
    low, high = value.span
    if kind == INT and low == high:
        return low
    payload = value.payload
    if kind.dtype.kind != "c" and type_of(payload).dtype.kind == "c":
        payload = elementwise.component(t, payload, "real")
    return numbers.convert(t, payload, kind)


def split(t: Tracer, value: Choice | Mixed, action: Callable[[Sym], Sym]) -> Sym:
    """Branch on the tag of `value`, apply `action` to each option, and join the results."""
    tags = list(value.options) if isinstance(value, Choice) else sorted(map(tag_of, value.kinds))
    tags = [k for k in tags if facts.compare(t, np.equal, value.tag, k) is not False] or tags
    edges: list[Edge] = []

    def follow(tag: int) -> None:
        try:
            result = action(_option(t, value, tag))
        except ProgramRaises as error:
            exit_here(t, str(error))
        except Unreachable:
            pass
        else:
            t.frame.stack.append(result)
            edges.append(leave(t))

    for tag in tags[:-1]:
        with arm(t, t.map(BOOL, np.equal, [value.tag, tag], scalar=True), True):
            follow(tag)
    follow(tags[-1])
    if not arrive(t, edges):
        raise Unreachable
    return t.frame.stack.pop()


def narrowed(t: Tracer, value: Sym, why: str) -> Sym:
    """A variable's value, after a check that the variable is bound."""
    if value is UNBOUND:
        raise ProgramRaises(why)
    if type(value) is not Choice or not any(x is UNBOUND for x in value.options.values()):
        return value
    (tag,) = (tag for tag, option in value.options.items() if option is UNBOUND)
    t.check(t.map(BOOL, np.not_equal, [value.tag, tag], scalar=True), why)
    options = {k: option for k, option in value.options.items() if k != tag}
    return Choice(value.tag, options) if len(options) > 1 else next(iter(options.values()))


def _first_tagged(value: Any) -> Choice | Mixed | None:
    if type(value) in (Choice, Mixed):
        return value  # type: ignore[no-any-return]
    items = value if type(value) is list else parts(value) if type(value) in (tuple, slice) else ()
    return next(filter(None, map(_first_tagged, items or ())), None)


def swapped(value: Any, old: Any, new: Callable[[Any], Any]) -> Any:
    """`value` with `new(item)` for each item in it that `old(item)` picks."""
    if old(value):
        return new(value)
    if type(value) is list:
        return [swapped(item, old, new) for item in value]
    if type(value) in (tuple, slice):
        return assemble(type(value), [swapped(item, old, new) for item in parts(value) or ()])
    return value


def resolved(t: Tracer, values: Any, action: Callable[[Any], Sym]) -> Sym:
    """Apply `action` to `values`, after a `split` on each tagged value nested in them."""
    choice = _first_tagged(values)
    if choice is None:
        return action(values)

    def follow(option: Sym) -> Sym:
        return resolved(t, swapped(values, lambda x: x is choice, lambda _: option), action)

    return split(t, choice, follow)
