"""Scalar nodes: one element op, on one lane or many."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.backend import elements
from tracejit.backend.builder import Reg
from tracejit.backend.elements import Element
from tracejit.backend.emit.scope import Scope, each_part, parts_of
from tracejit.backend.emit.support import dtypes_of
from tracejit.ir.nodes import Node, Op
from tracejit.ir.values import INT, Operand, Value, is_dynamic, type_of
from tracejit.passes import costs


def apply(scope: Scope, node: Node, is_guarded: bool) -> Element:
    """`is_guarded` says that a branch or a loop's test may skip the node."""
    fn, op, dtypes = scope.fn, node.fn, dtypes_of(node)
    lanes = scope.lanes.count if scope.lanes and any(map(scope.varies, node.inputs)) else 1
    args = [scope.element(operand, lanes) for operand in node.inputs]
    if op in _INDEX_OPS:
        return _INDEX_OPS[op](*args)
    if op == "where" and lanes == 1 and (extreme := _as_extreme(scope, node)):
        return extreme
    if (
        op is np.remainder
        and dtypes[0].kind == "i"
        and is_dynamic(node.inputs[1])
        and costs.is_python(node)
    ):
        return _wrapped(*(parts_of(arg)[0] for arg in args))
    if costs.flags_of(node):
        args = _protected(scope, node, args, lanes, is_guarded)
    if op == "cast":
        return elements.cast(fn, args[0], *dtypes)
    if isinstance(op, str) and op.startswith("libm."):
        return _by_lane(op.removeprefix("libm."), parts_of(args[0])[0])
    # Our own math functions rely on each rounding, so only plain arithmetic is relaxed.
    if fn.module.fastmath and op in (np.add, np.subtract, np.multiply):
        fn.liberties = " contract reassoc"
    result = elements.apply(fn, op, dtypes, args, scalar=bool(node.attrs.get("scalar")))
    fn.liberties = ""
    return result


def _protected(
    scope: Scope, node: Node, args: list[Element], lanes: int, is_guarded: bool
) -> list[Element]:
    """Keep LLVM and idle lanes from raising a flag that the program would not, or hiding one."""
    fn, kernel = scope.fn, scope.kernel
    if lanes > 1 and scope.lanes and scope.lanes.diverges and (mask := scope.lanes.mask):
        if kernel.may_warn or costs.cost(node) > 8:

            def harmless(part: Reg) -> Reg:
                safe = 0.5 if part.is_float and node.fn is np.arctanh else 1
                return part if part.constant is not None else fn.fence(fn.select(mask, part, safe))

            return [each_part(harmless, arg) for arg in args]
    elif kernel.may_warn and lanes == 1 and (is_guarded or not any(map(is_dynamic, node.inputs))):
        return [each_part(_pinned, args[0]), *args[1:]]
    return args


def _pinned(value: Reg) -> Reg:
    """The same float, from an empty statement that LLVM can neither fold nor speculate."""
    if value.elem not in ("float", "double"):
        return value
    register = "w" if "neon" in value.fn.module.features else "x"
    text = f'call {value.elem} asm "", "={register},0"({value}) nounwind willreturn memory(none)'
    return value.fn.value(text, value.elem)


def _either(condition: Reg, usual: Callable[[], Reg], unusual: Callable[[], Reg]) -> Reg:
    """`unusual()` if any lane of `condition` is set, and otherwise `usual()`."""
    fn, incoming = condition.fn, []
    labels, after = (fn.label(), fn.label()), fn.label()
    fn.branch(fn.any(condition), *labels, rare=True)
    for label, make in zip(labels, (unusual, usual), strict=True):
        fn.begin(label)
        incoming.append((make(), fn.block))
        fn.jump(after)
    fn.begin(after)
    return fn.phi(*incoming)


def _wrapped(number: Reg, modulus: Reg) -> Reg:
    """Python's `%`, with no division for an index that is at most one turn out."""
    fn, dtypes = number.fn, (INT.dtype,) * 3
    shift = fn.select(fn.icmp("sge", number, modulus), modulus, 0)
    near = fn.select(fn.icmp("slt", number, 0), number + modulus, number - shift)
    far = fn.icmp("uge", near, fn.intrinsic("smax", modulus, 0))

    def divided() -> Reg:
        return parts_of(elements.apply(fn, np.remainder, dtypes, (number, modulus)))[0]

    return _either(far, lambda: near, divided)


def _as_extreme(scope: Scope, node: Node) -> Reg | None:
    """`a if a < b else b` and its kin, as the one instruction that takes a cycle or two.

    That instruction signals on NaN, so NaN goes another way.
    """
    (test, yes, no), negated = node.inputs, False
    while (
        type(test) is Value and test.node.op is Op.MAP and test.node.fn in ("cast", np.logical_not)
    ):
        if type_of(test.node.inputs[0]).dtype.kind != "b":
            return None
        test, negated = test.node.inputs[0], negated ^ (test.node.fn is np.logical_not)
    if (
        type(test) is not Value
        or test.node.op is not Op.MAP
        or test.node.fn not in (np.less, np.greater)
    ):
        return None
    if negated:
        yes, no = no, yes
    compared = [_uncast(x) for x in test.node.inputs]
    picked = [_uncast(x) for x in (yes, no)]
    dtypes = {type_of(x).dtype for x in (*test.node.inputs, yes)}
    if len(dtypes) > 1 or dtypes.pop().char not in "fd" or picked not in (compared, compared[::-1]):
        return None
    fn, first, second = scope.fn, scope.reg(yes), scope.reg(no)
    ordering = "olt" if (test.node.fn is np.less) == (picked == compared) else "ogt"

    def quick() -> Reg:
        left = _pinned(first)
        holds = fn.value(f"fcmp {ordering} {left}, {second.name}", "i1")
        return fn.fence(fn.select(holds, left, second))

    return _either(fn.fcmp("uno", first, second), quick, lambda: second)


def _uncast(operand: Operand) -> Any:
    """What identifies a number, whether it is held as Python's or as NumPy's."""
    dtype = type_of(operand).dtype
    while type(operand) is Value and operand.node and operand.node.fn == "cast":
        if type_of(operand.node.inputs[0]).dtype != dtype:
            break
        operand = operand.node.inputs[0]
    return operand if is_dynamic(operand) else repr(complex(operand))


def is_not_finite(value: Element) -> Reg:
    fn, (first, *others) = parts_of(value)[0].fn, parts_of(value)
    result = fn.fcmp("ueq", fn.intrinsic("fabs", first), math.inf)
    return result | is_not_finite(others[0]) if others else result


def _by_lane(name: str, value: Reg) -> Reg:
    fn, result = value.fn, value
    for k in range(value.lanes):
        item = fn.call(name, value.elem, fn.lane(value, k))
        if value.lanes == 1:
            return item
        result = fn.value(f"insertelement {result}, {item}, i32 {k}", value.elem, value.lanes)
    return result


def _task_count(work: Reg, grain: Reg, limit: Reg) -> Reg:
    """A power of two, which shares out evenly."""
    fn = work.fn
    wanted = fn.intrinsic("smax", fn.intrinsic("smin", fn.binary("udiv", work, grain), limit), 1)
    return fn.const("i64", 1) << (63 - fn.intrinsic("ctlz", wanted, fn.const("i1", 1)))


def _share(total: Reg, task: Reg, tasks: Reg) -> Reg:
    """Where a task begins, of a number that is a power of two."""
    return total * task >> task.fn.intrinsic("cttz", tasks, task.fn.const("i1", 1))


_INDEX_OPS: dict[Any, Callable[..., Reg]] = {
    "clamp": lambda index, last: index.fn.intrinsic("umin", index, last),
    "task_count": _task_count,
    "share": _share,
}
