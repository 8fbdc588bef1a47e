"""What one short call costs, in plain Python and through a driver.

A loop is judged by `gain.py`. Here the fixed costs decide: the guard, the calls of kernels, and
boxing their results. Amounts are in work; see `tuning.py`.
"""

from __future__ import annotations

import types
from collections.abc import Iterator, Sequence

from tracejit import tuning
from tracejit.analysis.costs import likely_trips
from tracejit.ir.kernels import driver_nodes
from tracejit.ir.nodes import Node, behind, is_computed, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import estimate, example_of
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import INT, Scalar, is_array, type_of, values_in
from tracejit.ops.facts import require
from tracejit.passes.partition import has_bulk_work

#: The part of the checks and conversions that Python's own operations include.
_IMPLIED = (np.isfinite, np.less, np.not_equal)


def _plain_step(node: Node) -> int:
    """What CPython and NumPy take over the operation that a native node stands for."""
    arrays = [x for x in (*node.inputs, *node.results) if is_array(x)]
    if node.implied:
        return 0
    if node.op.accesses_element:
        return tuning.NUMPY_SCALAR_STEP
    if node.op is Op.DRAW and not arrays:
        return tuning.MATH_CALL if node.needs_gil else tuning.NUMPY_DRAW
    if node.op.is_view:
        return tuning.NUMPY_SCALAR_CALL
    if node.op.is_control_flow or node.op.ends_region or node.op in (Op.KERNEL, Op.REQUIRE):
        return 0
    if arrays:
        return tuning.NUMPY_CALL + tuning.NUMPY_ELEMENT * max(estimate(x.type.size) for x in arrays)
    if node.op is not Op.MAP or (node.fn in _IMPLIED and not node.scalar):
        return 0
    if node.python is not None:
        return tuning.MATH_CALL
    if type(kind := node.result.type) is Scalar and kind.weak:
        return tuning.NUMBER_STEP
    if not isinstance(node.fn, np.ufunc):
        return 0
    return tuning.NUMPY_SCALAR_STEP if node.scalar else tuning.NUMPY_SCALAR_CALL


def plain_work(nodes: Sequence[Node]) -> int:
    """What plain Python takes over the native ones among these nodes."""
    total = 0
    for node in nodes:
        if node.op is Op.LOOP:
            total += likely_trips(node) * (tuning.NUMBER_STEP + plain_work(node.body))
        elif not node.op.runs_python:
            total += _plain_step(node) + plain_work(node.body)
    return total


def kernel_call(results: int) -> int:
    return tuning.KERNEL_CALL + tuning.KERNEL_RESULT * results


def repays_a_kernel(run: Sequence[Node]) -> bool:
    """Whether these native steps take Python longer than the call of a kernel does."""
    return has_bulk_work(run) or plain_work(run) > tuning.KERNEL_CALL


def scalar_work(body: Sequence[Node]) -> int:
    """What plain Python takes over the native steps that the driver does by itself."""
    return sum(_plain_step(x) for x in driver_nodes(body) if _is_scalar_step(x))


def _is_scalar_step(node: Node) -> bool:
    return not (node.op.runs_python or node.op.is_view)


def conversions(guard: Node) -> int:
    """The work of the arrays that a guard makes from lists."""
    made = (x for step in guard.body if type(step.fn) is py.Apply for x in step.results)
    sizes = (estimate(x.type.size) for x in made if is_array(x))
    return sum(tuning.CONVERSION + tuning.CONVERTED_ITEM * size for size in sizes)


def native_gain(body: Sequence[Node], steps_in_python: int) -> int:
    """What a native driver saves, against a plain call that skips its guard."""
    guard = len(body[0].body) * tuning.NATIVE_STEP + steps_in_python * tuning.STEP_IN_PYTHON
    return plain_work(body) - guard - conversions(body[0])


def helper_work(operation: object) -> int:
    """The work of our own Python functions that an operation calls, going by their length."""
    if type(operation) is py.Nested:
        return sum(map(helper_work, (operation.outer, *operation.parts)))
    if type(operation) is py.Apply and type(operation.function) is types.FunctionType:
        return len(operation.function.__code__.co_code) * tuning.NUMBER_STEP // 4
    return 0


def makes_call(step: Node) -> bool:
    """Whether a guard's step calls a function, which costs several times what a plain test does."""
    is_invocation = isinstance(py.outermost(step.fn), py.Invocation)
    return is_invocation or step.fn is Basic.HAS_LAYOUT or helper_work(step.fn) > 0


def _guard_step(step: Node) -> int:
    if any(isinstance(x, np.dtype) and x.names for x in step.inputs):
        return tuning.GUARD_OF_RECORDS
    return tuning.GUARD_CALL if makes_call(step) else tuning.GUARD_STEP


def driver_gain(body: Sequence[Node], rivals: int = 0) -> int:
    """What a call saves by its kernels, less what the driver adds. It may be negative.

    `rivals` is the number of other traces, about half of which are tried first.
    """
    nodes = driver_nodes(body)
    kernels = [node for node in nodes if node.op is Op.KERNEL]
    saved = sum(plain_work(node.body) - kernel_call(len(node.results)) for node in kernels)
    steps = (x for node in nodes if node.op is Op.GUARD for x in node.body)
    guards = sum(map(_guard_step, steps))
    return saved - guards - conversions(body[0]) - tuning.DRIVER_CALL * (2 + rivals) // 2


def _amounts(body: Sequence[Node]) -> Iterator[Index | None]:
    """The sizes and trip counts that the work of the kernels grows with."""
    for node in driver_nodes(body):
        inside = list(walk(node.body)) if node.op is Op.KERNEL else []
        if node.op is Op.LOOP and any(x.op is Op.KERNEL for x in walk(node.body)):
            yield node.trip_count
        for step in inside:
            if step.op is Op.LOOP:
                yield step.trip_count
            elif not (step.op.accesses_element or step.op.is_view):
                yield from (x.type.size for x in (*step.inputs, *step.results) if is_array(x))


def refuse_larger_calls(body: Sequence[Node]) -> bool:
    """Have the entry guard miss where the kernels would have much more to do than in the example.

    Such a call is then traced and judged afresh. False, with no change, if only the data can tell.
    """
    known = {x for step in body[0].body for x in step.results if x.type == INT}
    counters = {node.index for node in walk(body) if node.op is Op.LOOP}
    bounded = []
    for amount in dict.fromkeys(_amounts(body)):
        sources = {x for x in behind(values_in(amount)) if not is_computed(x)}
        if amount is None or not sources <= known | counters:
            return False
        if isinstance(amount, Poly) and sources <= known:
            if example_of(amount) is None or type_of(amount) != INT:
                return False
            bounded.append(amount)
    for amount in bounded:
        require(body[0], Basic.LESS, amount, 2 << max(estimate(amount), 4).bit_length())
    return True
