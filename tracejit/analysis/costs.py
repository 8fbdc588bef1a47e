"""What memory and loops cost, in simple vector instructions."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.ir.elements import cost as cost
from tracejit.ir.elements import flags_of as flags_of
from tracejit.ir.elements import has_a_domain as has_a_domain
from tracejit.ir.elements import is_python as is_python
from tracejit.ir.elements import may_warn as may_warn
from tracejit.ir.nodes import Node, Op, walk
from tracejit.ir.poly import product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import is_array
from tracejit.openblas import THREADED_FROM

MEMORY = 2
GATHER = 12
#: What a scalar op costs, against one on a lane of a vector.
SCALAR_PENALTY = 6
#: A loop shorter than this is not worth vectorising where an outer one can be.
SHORT_LOOP = 16
#: An array with this many elements repays compiling on the first call.
_LARGE = 50_000
#: The trips that a loop is taken to make, where the example does not tell.
_WHILE_TRIPS, _UNKNOWN_TRIPS = 8, 32


def likely_trips(loop: Node) -> int:
    count = loop.inputs[0]
    return _WHILE_TRIPS if count is None else estimate(count, _UNKNOWN_TRIPS)


def is_large_product(node: Node) -> bool:
    """Whether it is a matrix product, or a LAPACK call, that OpenBLAS would share out."""
    if node.op is not Op.ROUTINE and not node.attrs.get("product"):
        return False
    first = node.inputs[0].type
    sizes = [*first.shape[-2:], *(node.result.type.shape[-1:] if node.op is Op.ROUTINE else ())]
    return (
        len(sizes) > 1 and first.dtype.char in "fdFD" and estimate(product(sizes)) >= THREADED_FROM
    )


def is_heavy(body: Sequence[Node]) -> bool:
    """Whether running it is likely to take long, compared with our overheads."""
    return any(
        node.op is Op.LOOP
        or any(is_array(x) and estimate(x.type.size) >= _LARGE for x in node.results)
        for node in walk(body)
    )
