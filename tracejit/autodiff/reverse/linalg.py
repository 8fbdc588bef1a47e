"""The vector-Jacobian products of matrix products and LAPACK routines.

    c = a @ b           ->      da += dc @ b.T;  db += a.T @ dc
    x = solve(a, b)     ->      t = solve(a.T, dx);  db += t;  da -= t @ x.T

Each rule uses only routines that have rules themselves, so it can be differentiated again. These
are what the rules in `ops/library/tangents.py` come down to, and a new routine belongs there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.autodiff.common import emit, slopes
from tracejit.autodiff.common.emit import Primal, Term
from tracejit.autodiff.reverse.adjoints import Adjoints
from tracejit.ir.derivatives import times
from tracejit.ir.nodes import Node
from tracejit.ir.originals import np
from tracejit.ir.values import Value
from tracejit.numpy_internals import LINALG


def _matmul(adjoints: Adjoints, node: Node, primal: Primal, g: Value) -> None:
    rec, (a, b) = adjoints.rec, node.inputs
    if adjoints.wants(a):
        adjoints.add(a, emit.product(rec, g, emit.transposed(rec, primal(b))))
    if adjoints.wants(b):
        adjoints.add(b, emit.product(rec, emit.transposed(rec, primal(a)), g))


def _solve(adjoints: Adjoints, node: Node, primal: Primal, g: Value) -> None:
    rec, (a, b), batch = adjoints.rec, node.inputs, node.batch
    back = emit.strong_solve(rec, node.fn, batch, emit.transposed(rec, primal(a)), g)
    adjoints.add(b, back)
    if not adjoints.wants(a):
        return
    x = primal(node.result)
    if node.fn is LINALG["solve"]:
        outer = Term.of(rec, emit.product(rec, back, emit.transposed(rec, x)))
    else:
        column = emit.spread(rec, back, a.type.shape, [batch + 1])
        row = emit.spread(rec, x, a.type.shape, [batch])
        outer = times(Term.of(rec, column), Term.of(rec, row))
    adjoints.add(a, (-outer).operand)


def _det(adjoints: Adjoints, node: Node, primal: Primal, g: Value) -> None:
    rec, (a,), batch = adjoints.rec, node.inputs, node.batch
    cofactors = Term.of(rec, slopes.of_determinant(rec, node, primal))
    each = emit.spread(rec, emit.total(rec, g, ()), a.type.shape, [batch, batch + 1])
    adjoints.add(a, times(Term.of(rec, each), cofactors).operand)


RULES: dict[Any, Callable[[Adjoints, Node, Primal, Value], None]] = {
    np.matmul: _matmul,
    LINALG["solve"]: _solve,
    LINALG["solve1"]: _solve,
    LINALG["det"]: _det,
}
