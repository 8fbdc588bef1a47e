"""The steps that all derivatives share: watching sources, and appending what is derived from them.

This module turns symbolic values and Variables into IR values, which is all that the sweeps know.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from tracejit.analysis.alias import Aliases
from tracejit.autodiff.annotations import annotate, annotation
from tracejit.autodiff.common import emit, memory
from tracejit.autodiff.common.escapes import carriers, sees_objects
from tracejit.autodiff.common.overlap import check_overlap
from tracejit.autodiff.context import context
from tracejit.autodiff.errors import NEVER_READ, GradientError
from tracejit.autodiff.reverse import spectra
from tracejit.autodiff.reverse.backward import Pull, append_backward
from tracejit.autodiff.variable import Variable, trace_as_array
from tracejit.frontend.guards import outside
from tracejit.frontend.model.examples import UNKNOWN
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Mixed, Sym, class_of, reachable
from tracejit.ir.nodes import Location, Node, defined_in, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import World
from tracejit.ir.python.interrupts import runs_alone
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import Array, DType, Operand, Value, is_array, is_numeric, type_of, value_in
from tracejit.ops import numbers

_T = TypeVar("_T")


def is_variable(value: Sym) -> bool:
    return issubclass(class_of(value) or object, Variable)


def as_number(t: Tracer, value: Sym) -> Sym:
    """A Variable as its array, and a number whose type varies in the widest of its types."""
    if is_variable(value):
        return trace_as_array(t, value)
    return t.canonical(value.payload if type(value) is Mixed else value)


def not_a_number(role: str, cls: type | None, where: Location | None = None) -> GradientError:
    name = "an object of unknown type" if cls is None else cls.__name__
    return GradientError(f"{role} must be an array, a float or a Variable, not {name}.", where)


def not_real(role: str, dtype: DType, where: Location | None = None) -> GradientError:
    kind = {"b": "boolean", "c": "complex", "i": "integer", "u": "integer"}.get(
        dtype.kind, "not real"
    )
    return GradientError(
        f"{role} is {kind} ({dtype}), and gradients need floating point. "
        "Convert it with float() or .astype(float).",
        where,
    )


def need_real(t: Tracer, leaf: Sym, role: str) -> Operand:
    if not is_numeric(leaf):
        raise not_a_number(role, class_of(leaf), t.where)
    if type_of(leaf).dtype.kind != "f":
        raise not_real(role, type_of(leaf).dtype, t.where)
    return leaf


def watch(t: Tracer, leaf: Sym) -> Sym:
    """Make a leaf a source. Anything but a Variable is copied, so its other names stay constant."""
    if leaf is None:
        return None
    number = need_real(t, as_number(t, leaf), "a value to differentiate by")
    return leaf if is_variable(leaf) else emit.fresh(t, number)


def _buffers(
    t: Tracer, variable: Value, nodes: Sequence[Node], outputs: Sequence[Operand]
) -> list[Value]:
    """The arrays that were read from a Variable, by any name. Guards which names are the same."""
    found, example = [], outside.example(variable)
    used = {*carriers(x for node in walk(nodes) for x in node.inputs), *carriers(outputs)}
    for other, array in dict.fromkeys(x for x in context(t).reads if x[1] in used):
        if other is not variable:
            if example is UNKNOWN or outside.example(other) is UNKNOWN:
                raise GradientError(
                    "a Variable comes out of Python code, so there is no telling whether it is "
                    "one that is being differentiated.",
                    t.where,
                )
            same = outside.example(other) is example
            newer, older = sorted((variable, other), key=lambda x: -x.since)
            outside.test(t, newer, py.IS if same else Basic.IS_NOT, older)
            if not same:
                continue
        found.append(array)
    found = list(dict.fromkeys(found))
    nested = defined_in([node for node in nodes if node.op is not Op.GUARD])
    written = memory.written_by(nodes)
    effects = [node for node in walk(nodes) if node.effect]
    replaced = any(any(type(y) is str and y == "_buffer" for y in x.inputs) for x in effects)
    if replaced or not nested.isdisjoint(found) or (len(found) > 1 and written & set(found)):
        raise GradientError(
            "a Variable is replaced, updated under a second name, or read in a loop or branch "
            "with side effects, while it is being differentiated. Call read_value() once, "
            "at the start.",
            t.where,
        )
    return found


def scalar_output(t: Tracer, value: Sym) -> Operand:
    output = need_real(t, as_number(t, value), "the value to differentiate")
    if is_array(output) and output.type.ndim:
        raise GradientError(
            f"the value to differentiate must be a scalar, but it is a {output.type.ndim}-d "
            "array. Reduce it first, for instance with .sum().",
            t.where if output.node.where is None else output.node.where,
        )
    return output


class Sources:
    """The IR values behind some watched leaves, for the `nodes` that compute `outputs`."""

    def __init__(
        self,
        t: Tracer,
        nodes: Sequence[Node],
        outputs: Sequence[Operand],
        leaves: Sequence[Value | None],
    ) -> None:
        self._t, self.nodes, self.outputs, self.leaves = t, nodes, outputs, leaves
        self.variables = [leaf for leaf in leaves if leaf is not None and is_variable(leaf)]
        #: The values of each leaf. A Variable has one for each name that it is read under.
        self.groups = {leaf: [leaf] for leaf in leaves if leaf is not None}
        self.groups |= {x: _buffers(t, x, nodes, outputs) for x in self.variables}
        self.values = list(dict.fromkeys(itertools.chain(*self.groups.values())))
        check_overlap(t, nodes, [*self.values, *self.variables])
        for node in walk(nodes):
            if node.effect and sees_objects(node):  # Untraced code may read any Variable.
                annotate(node, variables=[*annotation(node).variables, *self.variables])

    def spectrum(self) -> Node | None:
        """The decomposition whose backward pass must have a derivative at repeated eigenvalues."""
        t = self._t
        is_inner = t.gradient_depth and not context(t).serves_tape
        return spectra.sole_decomposition(t.body) if is_inner else None

    def backward(self, drive: Callable[[Pull], _T], result: Sym = None) -> _T:
        """`append_backward`, whose `pull` here gives the gradient of each leaf, or None.

        `result` is what the caller is going to get from the function.
        """
        t, values = self._t, self.values
        held = filter(is_array, reachable([result, *t.roots(t.frames)], t.heap))

        def by_leaf(pull: Pull, cotangents: Sequence[Operand | None]) -> list[Operand | None]:
            found, add = dict(zip(values, pull(cotangents), strict=True)), emit.add
            groups = (() if leaf is None else self.groups[leaf] for leaf in self.leaves)
            return [add(t, [found[x] for x in group]) for group in groups]

        return append_backward(
            t,
            self.nodes,
            values,
            self.outputs,
            self.variables,
            lambda: _runs_alone(t),
            lambda pull: drive(functools.partial(by_leaf, pull)),
            {node: spectra.adjoint} if (node := self.spectrum()) else {},
            set(map(root_of, held)),
        )


def exposed_roots(nodes: Sequence[Node], outputs: Sequence[Operand]) -> set[Value]:
    """The arrays that a call may have returned, or given to Python."""
    given = [x for node in walk(nodes) if node.op.runs_python for x in node.inputs]
    names = Aliases(nodes).names
    return {name for x in (*outputs, *given) if is_array(x) for name in names(x)}


def handed_over(
    t: Tracer, derivatives: Sequence[Operand | None], models: Sequence[Operand | None]
) -> list[Operand | None]:
    """Derivatives as the user gets them: typed like their models, and sharing no memory."""
    found: list[Operand | None] = []
    for derivative, model in zip(derivatives, models, strict=True):
        if model is None:
            found.append(None)
            continue
        kind = type_of(t.canonical(model))
        total = emit.zeros(t, kind) if derivative is None else derivative
        if not isinstance(kind, Array):
            total = numbers.convert(t, total, kind)
        elif value_in(total).node.op.is_view or any(total is x for x in found):
            total = emit.fresh(t, total)
        found.append(total)
    return found


def gradients(
    t: Tracer,
    nodes: Sequence[Node],
    output: Sym,
    leaves: Sequence[Value | None],
    connected: bool = False,
    result: Sym = None,
) -> list[Operand | None]:
    """Append the gradient of `output` by each watched value. A None stays None.

    With `connected`, it is an error for the output to depend on none of them. `result` is all that
    the function returns.
    """
    output = scalar_output(t, output)
    sources, one = Sources(t, nodes, [output], leaves), type_of(output).dtype.type(1)
    found = sources.backward(lambda pull: pull([one]), result)
    if not all(sources.groups.values()):
        raise GradientError(NEVER_READ, t.where)
    if connected and all(x is None for x in found):
        raise GradientError("the value depends on none of the sources.", t.where)
    return handed_over(t, found, [None if x is None else sources.groups[x][0] for x in leaves])


def _runs_alone(t: Tracer) -> bool:
    """Guard that there is no other thread or signal handler, or return False.

    Only the entry guard will do. A later one could come after a thread has written and ended.
    """
    if t.version(World.SETTINGS).guard is not t.entry or not runs_alone():
        return False
    outside.test_answer(t, runs_alone, True, World.SETTINGS)
    return True
