"""What autodiff notes on a node. The IR holds it as `Node.annotation`, and never looks inside."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracejit.frontend.effects.stubs import WithLocals
from tracejit.ir.nodes import Node
from tracejit.ir.poly import Index
from tracejit.ir.values import Object, Operand, Value


class CustomRule(NamedTuple):
    """The traced backward function of a `custom_gradient`."""

    #: The function's floating-point arguments, for each of which the rule gives a cotangent.
    arguments: list[Operand]
    #: The values of the forward pass that the rule reads.
    captured: list[Operand]
    region: Node
    #: The region's own names for the result's cotangent and for `captured`.
    cotangent: Value
    names: list[Value]

    def renamed(self, rename: Callable[[Operand], Operand]) -> CustomRule:
        arguments, captured = map(rename, self.arguments), map(rename, self.captured)
        return self._replace(arguments=list(arguments), captured=list(captured))


class Annotation(NamedTuple):
    #: Part of a backward pass.
    backward: bool = False
    #: No gradient passes through the node.
    stop: bool = False
    #: Part of a custom gradient's function.
    custom: bool = False
    #: On the copy that is a custom gradient's result.
    rule: CustomRule | None = None
    #: A PYTHON node that is pure, but whose reads may have changed by the time of a replay.
    fleeting: bool = False
    #: The Variables that a PYTHON call may read.
    variables: Sequence[Value] = ()
    #: A BLOCK that holds one IF and then the other arm; see `common/replay.py`.
    fork: bool = False
    #: The outer or the inner LOOP of one that was split for checkpointing.
    segment: bool = False
    #: On a Jacobian's seed: the direction in which the first element of its source moves.
    first_direction: Index | None = None
    #: On an EXIT: why there is no gradient.
    error: Exception | None = None


_BLANK = Annotation()


def annotation(node: Node) -> Annotation:
    return node.annotation or _BLANK


def annotate(node: Node, **fields: Any) -> Node:
    node.annotation = annotation(node)._replace(**fields)
    return node


def mark_backward(node: Node) -> None:
    """Mark a node as part of a backward pass, which never warns."""
    annotate(node, backward=True).quiet = True


def stops(node: Node) -> bool:
    """Whether no gradient passes through the node.

    None passes into a stub, which holds the caller's variables only to show them in tracebacks.
    """
    is_stub = bool(node.results) and node.result.type == Object(WithLocals)
    return is_stub or annotation(node).stop
