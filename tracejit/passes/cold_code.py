"""Cold code: small statements that run once in a long call stay NumPy calls in the driver.

    x = np.linspace(0, 1, n)                x = np.linspace(0, 1, n)
    w = np.exp(-x * x)                      w = np.exp(-x * x)
    for _ in range(100_000):        ->      kernel1(u, w)
        u += w * np.sin(u)                  return u.max() - u.min()
    return u.max() - u.min()

Compiling such a statement takes a thousand times as long as NumPy takes to run it. It is left out
only if, by the example's sizes, all those left out add little to a call. So a function that is
small throughout, and may be called very often, is compiled whole.

Any native node can run in the driver, and a run of them can be cut anywhere. Only the ends of a
run are cut off, so no kernel is cut in two.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit import tuning
from tracejit.analysis.costs import is_array_work, likely_trips, work_of
from tracejit.ir.nodes import Node, escaping, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.python.expressions import estimate, example_of
from tracejit.ir.values import Value, is_array

#: The driver would run these slowly, or they mean something to the kernel around them.
_NEVER_COLD = (Op.LOOP, Op.POLL, Op.DRAW, Op.APPEND, Op.GATHER, Op.SCATTER)


class ColdCode:
    """Chooses what a trace's runs of native nodes leave to NumPy, for those outside any loop."""

    def __init__(self, body: Sequence[Node]) -> None:
        #: The work that NumPy's calls may still add.
        self._allowance = _least_work(body) // tuning.COLD_CODE_SHARE

    def hot_span(self, run: Sequence[Node]) -> tuple[int, int]:
        """Where the part of a run starts and stops that is worth compiling. It may be empty."""
        if self._allowance < tuning.NUMPY_CALL or any(x.op is Op.SAFEPOINT for x in walk(run)):
            return 0, len(run)
        costs = [_work_in_numpy(node) for node in run]
        hot = [k for k, cost in enumerate(costs) if cost is None]
        if not hot:
            return (0, 0) if self._leaves(run, costs) else (0, len(run))
        start, stop = _with_fixed_arrays(run, hot[0], hot[-1] + 1)
        start = _with_formulas(run, start, stop)
        while start and run[start].snapshot is None:  # The kernel may have to be redone.
            start -= 1
        start = start if self._leaves(run[:start], costs[:start]) else 0
        return start, stop if self._leaves(run[stop:], costs[stop:]) else len(run)

    def _leaves(self, nodes: Sequence[Node], costs: Sequence[int | None]) -> bool:
        total = sum(filter(None, costs))
        if total > self._allowance or not any(map(is_array_work, walk(nodes))):
            return False
        self._allowance -= total
        return True


def _elements(node: Node, unknown: int) -> int:
    """The size of the largest array that a node reads or makes."""
    sizes = [x.type.size for x in (*node.inputs, *node.results) if is_array(x)]
    return max((unknown if example_of(x) is None else estimate(x) for x in sizes), default=1)


def _work_in_numpy(top: Node) -> int | None:
    """The work of a node in the driver, or None if it is not small."""
    total = 0
    for node in walk([top]):
        if node.op in _NEVER_COLD or node.deferred:
            return None
        if is_array_work(node):
            if (elements := _elements(node, tuning.LARGE_ARRAY)) > tuning.MAX_COLD_ELEMENTS:
                return None
            calls = tuning.CALLS_PER_REDUCTION if node.op is Op.REDUCE else 1
            each = max(tuning.NUMPY_ELEMENT, work_of(node) * tuning.SCALAR_PENALTY)
            total += calls * tuning.NUMPY_CALL + each * elements
        else:
            total += tuning.PYTHON_STEP + tuning.DRIVER_STEP
    return total


def _least_work(body: Sequence[Node]) -> int:
    """The work of a compiled call. A branch may be skipped and a loop left early, so it is low."""
    total = 0
    for node in body:
        if node.op is Op.LOOP:
            trips = likely_trips(node)
            trips = min(trips, tuning.WHILE_TRIPS) if escaping(node) else trips
            total += trips * _least_work(node.body)
        elif node.op is Op.BLOCK:
            total += _least_work(node.body)
        elif node.op is Op.PYTHON:
            total += tuning.PYTHON_STEP + _elements(node, 1) * bool(node.removable)
        elif is_array_work(node):
            total += work_of(node) * _elements(node, 1)
        elif node.op is Op.MAP or node.op.accesses_element:
            total += work_of(node) * tuning.SCALAR_PENALTY
    return total


def _with_fixed_arrays(run: Sequence[Node], start: int, stop: int) -> tuple[int, int]:
    """Widen a span to every use of the small arrays of fixed size that it uses.

    Inside one kernel such an array may live in registers, and its elements may be constants.
    """
    arrays = [_fixed_arrays(node) for node in run]
    made = {x for node in walk(run) for x in node.results}
    used = made & set().union(*arrays[start:stop])
    users = [k for k, each in enumerate(arrays) if each & used]
    return min([start, *users]), max([stop - 1, *users]) + 1


def _with_formulas(run: Sequence[Node], start: int, stop: int) -> int:
    """Start a span early enough to hold the formulas, such as `np.arange(n) / 2`, that it fuses.

    Such an array comes from no memory, so a statement can compute it rather than load it.
    """
    #: For each, the position of the first node that it comes from.
    formulas: dict[Value, int] = {}
    for position, node in enumerate(run[:start]):
        sources = [root_of(x) for x in node.inputs if is_array(x)]
        is_elementwise = node.op in (Op.IOTA, Op.MAP) and is_array(node.result)
        if is_elementwise and all(x in formulas for x in sources):
            formulas[node.result] = min((formulas[x] for x in sources), default=position)
    statements = filter(is_array_work, run[start:stop])
    read = (x for node in statements for x in node.inputs if is_array(x))
    return min((formulas.get(root_of(x), start) for x in read), default=start)


def _fixed_arrays(top: Node) -> set[Value]:
    roots = (root_of(x) for n in walk([top]) for x in (*n.inputs, *n.results) if is_array(x))
    return {
        root
        for root in roots
        if isinstance(size := root.type.size, int)
        and size * root.type.dtype.itemsize <= tuning.MAX_ON_STACK
    }
