"""Scalar nodes: one element op, on one lane or many."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit import tuning
from tracejit.backend import elements
from tracejit.backend.builder import Reg
from tracejit.backend.elements import Element, gamma
from tracejit.backend.elements.values import each, parts_of
from tracejit.backend.emit.scope import Scope, pinned
from tracejit.backend.emit.shortcuts import shortcut
from tracejit.backend.emit.supported import dtypes_of
from tracejit.ir.elements import BY_LANE, FROM_LIBM, cost, flags_of
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn
from tracejit.ir.originals import math, np
from tracejit.ir.values import is_dynamic


def apply(scope: Scope, node: Node, is_guarded: bool) -> Element:
    """Emit a MAP. `is_guarded` says that a branch or a loop's test may skip the node."""
    fn, op, dtypes = scope.fn, node.fn, dtypes_of(node)
    lanes = scope.lanes.count if scope.lanes and any(map(scope.varies, node.arguments)) else 1
    args = [scope.element(operand, lanes) for operand in node.arguments]
    if op in _INDEX_OPS:
        return _INDEX_OPS[op](*args)
    if flags_of(node):
        args = _protected(scope, node, args, lanes, is_guarded)
    if (quick := shortcut(scope, node, args)) is not None:
        return quick
    if op is Fn.CAST:
        return elements.cast(fn, args[0], *dtypes, scalar=node.scalar)
    if op in BY_LANE:
        name = FROM_LIBM.get(op) or gamma.function_for(fn.module, op)
        return _by_lane(name, *(parts_of(arg)[0] for arg in args))
    # Our own math functions rely on each rounding, so only plain arithmetic is relaxed.
    if fn.module.fastmath and op in (np.add, np.subtract, np.multiply):
        fn.fastmath_flags = " contract reassoc"
    result = elements.apply(fn, op, dtypes, args, scalar=node.scalar)
    fn.fastmath_flags = ""
    return result


def _protected(
    scope: Scope, node: Node, args: list[Element], lanes: int, is_guarded: bool
) -> list[Element]:
    """Keep LLVM and idle lanes from raising a flag that the program would not, or hiding one."""
    fn, kernel = scope.fn, scope.kernel
    if lanes > 1 and (mask := scope.diverged_mask):
        if kernel.may_warn or cost(node) > 8:

            def harmless(part: Reg) -> Reg:
                safe = 0.5 if part.is_float and node.fn is np.arctanh else 1
                # Beside an idle lane's 1, an extreme constant could signal, as in `1 / 0.0`.
                is_tame = part.constant is not None and 1e-30 < abs(part.constant) < 1e30
                return part if is_tame else fn.fence(fn.select(mask, part, safe))

            return [each(harmless, arg) for arg in args]
    elif (
        kernel.may_warn and lanes == 1 and (is_guarded or not any(map(is_dynamic, node.arguments)))
    ):
        return [each(lambda part: pinned(part, in_loop=is_guarded), args[0]), *args[1:]]
    return args


def is_not_finite(value: Element) -> Reg:
    fn, (first, *others) = parts_of(value)[0].fn, parts_of(value)
    result = fn.fcmp("ueq", fn.intrinsic("fabs", first), math.inf)
    return result | is_not_finite(others[0]) if others else result


def _by_lane(name: str, value: Reg, *others: Reg) -> Reg:
    fn, result = value.fn, value
    for k in range(value.lanes):
        item = fn.call(name, value.elem, *(fn.lane(arg, k) for arg in (value, *others)))
        if value.lanes == 1:
            return item
        result = fn.value(f"insertelement {result}, {item}, i32 {k}", value.elem, value.lanes)
    return result


def _task_count(work: Reg, grain: Reg, limit: Reg) -> Reg:
    """The number of tasks for `work`. It is a power of two, so that `_share` needs no division."""
    fn = work.fn
    most = fn.intrinsic("smax", fn.binary("udiv", work, tuning.LONG_TASK), tuning.MAX_TASKS)
    limit = fn.intrinsic("smin", limit, fn.intrinsic("smin", most, tuning.MAX_LONG_TASKS))
    wanted = fn.intrinsic("smax", fn.intrinsic("smin", fn.binary("udiv", work, grain), limit), 1)
    return fn.const("i64", 1) << (63 - fn.intrinsic("ctlz", wanted, fn.const("i1", 1)))


def _share(total: Reg, task: Reg, tasks: Reg) -> Reg:
    """The first of `total` iterations that belongs to `task`. `tasks` is a power of two."""
    return total * task >> task.fn.intrinsic("cttz", tasks, task.fn.const("i1", 1))


_INDEX_OPS: dict[Any, Callable[..., Reg]] = {
    Fn.CLAMP: lambda index, last: index.fn.intrinsic("umin", index, last),
    Fn.TASK_COUNT: _task_count,
    Fn.SHARE: _share,
}
