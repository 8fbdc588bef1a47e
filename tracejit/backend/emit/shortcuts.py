"""Quick forms of a few element ops, for the operands that usually occur."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracejit.backend import elements
from tracejit.backend.builder import Reg
from tracejit.backend.elements import Element
from tracejit.backend.elements.values import lanes_of, parts_of
from tracejit.backend.emit.scope import Scope, pinned
from tracejit.backend.emit.supported import dtypes_of
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.values import INT, DType, Operand, Value, is_dynamic, type_of


def shortcut(scope: Scope, node: Node, args: Sequence[Element]) -> Reg | None:
    """The node's result, if it has a quick form."""
    first = [parts_of(arg)[0] for arg in args]
    if node.fn is Fn.WHERE and first[0].lanes == 1:
        return _as_extreme(scope, node)
    if node.fn is np.remainder and node.result.type == INT and is_dynamic(node.arguments[1]):
        return _wrapped(*first)
    if node.fn in (np.floor_divide, np.remainder) and _is_wide_division(*args):
        return _through_doubles(node.fn, dtypes_of(node), *first)
    return None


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


def _is_wide_division(number: Element, divisor: Element) -> bool:
    """Whether LLVM would divide these vectors lane by lane, on a CPU that can convert them."""
    if not isinstance(divisor, Reg) or divisor.elem != "i64" or lanes_of(number) == 1:
        return False
    is_shift = divisor.constant is not None and int(divisor.constant).bit_count() <= 1
    return "avx512dq" in divisor.fn.module.features and not is_shift


def _through_doubles(op: Any, dtypes: tuple[DType, ...], number: Reg, divisor: Reg) -> Reg:
    """Below 2**50, `(number + 0.5) / divisor` is too far from an integer to round across one."""
    fn, limit = number.fn, 2**50
    shifted = number + limit if dtypes[0].kind == "i" else number
    large = fn.icmp("uge", shifted, 2 * limit if dtypes[0].kind == "i" else limit)

    def quick() -> Reg:
        # Bounded, so that no flag is raised even if LLVM runs this ahead of the test.
        safe = fn.intrinsic("smax", divisor, 1)
        top, bottom = (fn.convert("sitofp", x, "double") for x in (number, safe))
        ratio = (top + 0.5) * (1 / divisor.constant) if divisor.constant else (top + 0.5) / bottom
        quotient = fn.convert("fptosi", fn.intrinsic("floor", ratio), "i64")
        return quotient if op is np.floor_divide else number - quotient * divisor

    def exact() -> Reg:
        return parts_of(elements.apply(fn, op, dtypes, (number, divisor)))[0]

    return _either(large | fn.icmp("uge", divisor - 1, limit), quick, exact)


def _wrapped(number: Reg, modulus: Reg) -> Reg:
    """Python's `%`, with no division if `-modulus <= number < 2 * modulus`."""
    fn, dtypes = number.fn, (INT.dtype,) * 3
    shift = fn.select(fn.icmp("sge", number, modulus), modulus, 0)
    near = fn.select(fn.icmp("slt", number, 0), number + modulus, number - shift)
    far = fn.icmp("uge", near, fn.intrinsic("smax", modulus, 0))

    def divided() -> Reg:
        return parts_of(elements.apply(fn, np.remainder, dtypes, (number, modulus)))[0]

    return _either(far, lambda: near, divided)


def _as_extreme(scope: Scope, node: Node) -> Reg | None:
    """Emit `a if a < b else b`, or its like, as the CPU's minimum or maximum instruction.

    That instruction raises "invalid" on NaN, so a rare branch handles NaN.
    """
    (test, yes, no), negated = node.arguments, False
    while (
        type(test) is Value and test.node.op is Op.MAP and test.node.fn in (Fn.CAST, np.logical_not)
    ):
        if type_of(test.node.arguments[0]).dtype.kind != "b":
            return None
        test, negated = test.node.arguments[0], negated ^ (test.node.fn is np.logical_not)
    if (
        type(test) is not Value
        or test.node.op is not Op.MAP
        or test.node.fn not in (np.less, np.greater)
    ):
        return None
    if negated:
        yes, no = no, yes
    compared = [_uncast(x) for x in test.node.arguments]
    picked = [_uncast(x) for x in (yes, no)]
    dtypes = {type_of(x).dtype for x in (*test.node.arguments, yes)}
    if len(dtypes) > 1 or dtypes.pop().char not in "fd" or picked not in (compared, compared[::-1]):
        return None
    fn, first, second = scope.fn, scope.reg(yes), scope.reg(no)
    ordering = "olt" if (test.node.fn is np.less) == (picked == compared) else "ogt"

    def quick() -> Reg:
        left = pinned(first)
        holds = fn.value(f"fcmp {ordering} {left}, {second.name}", "i1")
        return fn.fence(fn.select(holds, left, second))

    return _either(fn.fcmp("uno", first, second), quick, lambda: second)


def _uncast(operand: Operand) -> Any:
    """A key that is equal for one number, whether it is held as Python's type or as NumPy's."""
    dtype = type_of(operand).dtype
    while type(operand) is Value and operand.node and operand.node.fn is Fn.CAST:
        if type_of(operand.node.arguments[0]).dtype != dtype:
            break
        operand = operand.node.arguments[0]
    return operand if is_dynamic(operand) else repr(complex(operand))
