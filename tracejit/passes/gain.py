"""Estimating whether a driver and its kernels will beat the plain function at all.

Kernels save NumPy's time. Scalar steps that stay in Python lose a little each, being spelled
out and guarded. Both are counted as work; see `tuning.py`.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracejit import tuning
from tracejit.ir.kernels import driver_nodes, locked_by
from tracejit.ir.nodes import Node, behind, is_computed, walk
from tracejit.ir.ops import Op
from tracejit.ir.poly import Index
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import estimate, example_of
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import Value, is_array, values_in
from tracejit.ops.facts import require
from tracejit.passes.call_cost import helper_work, kernel_call, makes_call
from tracejit.passes.partition import has_draw


class _Step(NamedTuple):
    node: Node
    #: How often it runs, and the innermost loop of the driver around it.
    trips: int
    loop: Node | None
    is_native: bool

    @property
    def elements(self) -> int:
        """Those of its largest array, if it is an operation on whole arrays."""
        node = self.node
        arrays = [x for x in (*node.inputs, *node.results) if is_array(x)]
        is_whole = not (node.op.accesses_element or node.op.is_view)
        return max((estimate(x.type.size) for x in arrays if is_whole), default=0)


def _steps(body: Sequence[Node], growth: int = 1) -> Iterator[_Step]:
    """Each loop whose length can vary is taken to be `growth` times as long as in the example."""
    sizes = (estimate(x.type.size) for node in walk(body) for x in node.results if is_array(x))
    largest = max(sizes, default=0)

    def trips_of(loop: Node, is_repeated: bool) -> int:
        if (
            is_repeated
            and has_draw(loop)
            and (loop.trip_count is None or example_of(loop.trip_count) is None)
        ):
            return 1  # Such a loop often just retries a rare failure.
        if loop.trip_count is not None:
            return estimate(loop.trip_count) * (growth if _inputs_behind(loop.trip_count) else 1)
        ops = {node.op for node in walk(loop.body)}
        is_work_list = Op.STORE in ops and Op.KERNEL not in ops  # May visit every element.
        return max(largest * is_work_list, tuning.LONG_WHILE_TRIPS)

    def visit(
        nodes: Sequence[Node], trips: int, loop: Node | None, is_native: bool
    ) -> Iterator[_Step]:
        for node in nodes:
            yield _Step(node, trips, loop, is_native)
            if node.op is Op.LOOP:
                each = trips_of(node, is_native and loop is not None)
                yield from visit(node.body, trips * each, loop if is_native else node, is_native)
            else:
                yield from visit(node.body, trips, loop, is_native or node.op is Op.KERNEL)

    return visit(body, 1, None, False)


def _has_loop(body: Sequence[Node]) -> bool:
    return any(node.op is Op.LOOP for node in driver_nodes(body))


def has_counted_loop(body: Sequence[Node]) -> bool:
    """Whether the driver has a loop whose length in the traced call is known."""
    counts = (node.trip_count for node in driver_nodes(body) if node.op is Op.LOOP)
    return any(count is not None and example_of(count) is not None for count in counts)


def _saving(step: _Step) -> int:
    """What plain Python takes over one of a kernel's nodes."""
    if step.node.op is Op.DRAW and not step.node.needs_gil:
        return tuning.NUMPY_DRAW
    if elements := step.elements:
        return tuning.NUMPY_CALL + tuning.NUMPY_ELEMENT * elements
    return tuning.PYTHON_STEP


def losing_loop(body: Sequence[Node], growth: int = 1) -> Node | None:
    """The Python loop that loses most, if such loops lose more than the kernels save."""
    if not _has_loop(body):
        return None
    saved, lost = 0, collections.Counter[Node]()
    for step in _steps(body, growth):
        if step.is_native:
            saved += step.trips * _saving(step)
        elif step.loop is not None:
            lost[step.loop] += step.trips * _overhead(step.node)
    is_losing = lost.total() > max(saved * tuning.SAVED_SHARE, tuning.NOTICEABLE_LOSS)
    return lost.most_common(1)[0][0] if is_losing else None


def loses_unrolled(body: Sequence[Node], entry: int) -> bool:
    """Whether a trace with no loop left saves less than its driver and its `entry` cost."""
    steps = list(_steps(body))
    if any(step.node.op is Op.LOOP for step in steps):
        return False
    saved = sum(_saving(step) for step in steps if step.is_native)
    return saved < entry + sum(_overhead(step.node) for step in steps if not step.is_native)


def is_bound_by_python(body: Sequence[Node], least: int = tuning.PYTHON_BOUND_WORK) -> bool:
    """Whether a long call's time goes to the driver's own loops, whose kernels have little to do.

    Then the object compiler does better, even though it leaves all but small arrays to NumPy.
    """
    if not _has_loop(body):
        return False
    in_python = in_kernels = 0
    for step in _steps(body):
        if step.is_native:
            is_small = (elements := step.elements) <= tuning.SMALL_ARRAY
            in_kernels += step.trips * (
                tuning.NANOSECOND * (1 + elements // 4) if is_small else _saving(step)
            )
        elif step.loop is not None:
            in_python += step.trips * (tuning.PYTHON_STEP + _overhead(step.node))
    return in_python > max(least, tuning.PYTHON_BOUND_RATIO * in_kernels)


def _overhead(node: Node) -> int:
    """What a driver takes over one of its nodes, beyond what the plain function does."""
    if node.op is Op.KERNEL:
        draws = has_draw(node) and 1 + len(locked_by(node))
        return kernel_call(len(node.results) + len(node.inputs)) + draws * tuning.DRAWING_CALL
    if py.stubbed_call(node):
        return tuning.DRIVER_STEP + tuning.GUARD_CALL
    is_call = node.op is Op.REQUIRE and makes_call(node)
    return tuning.DRIVER_STEP + is_call * 2 * tuning.GUARD_CALL + helper_work(node.fn)


def refuse_longer_loops(body: Sequence[Node]) -> None:
    """Have the entry guard miss where Python loops grow so long that they would lose.

    Such a call is then traced and judged afresh.
    """
    loops = [node for node in driver_nodes(body) if node.op is Op.LOOP]
    counts = (x for loop in loops for x in _inputs_behind(loop.trip_count) if x.guard is body[0])
    lengths = list(dict.fromkeys(counts))
    growth = next((k for k in tuning.GROWTHS if lengths and losing_loop(body, k)), None)
    if growth is not None:
        for length in lengths:
            # A power of two, so that a stored trace does not give the example away.
            require(body[0], Basic.LESS, length, growth << max(length.example, 1).bit_length() - 1)


def _inputs_behind(count: Index | None) -> list[Value]:
    """The ints from outside that a count is computed from."""
    inputs = (x for x in behind(values_in(count)) if x.node is not None and not is_computed(x))
    return [x for x in inputs if x.guard is not None and type(x.example) is int]
