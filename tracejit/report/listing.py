"""A trace as a NumPy module that a person can read and run."""

from __future__ import annotations

import builtins
import copy
import keyword
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.frontend.effects import stubs
from tracejit.frontend.model.symbolic import class_of
from tracejit.ir.names import describe_constant, printable
from tracejit.ir.nodes import Node, Trace, walk
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import Speller
from tracejit.ir.python.operations import Basic
from tracejit.ir.python.source import Source
from tracejit.ir.values import Value

#: Objects that listings refer to and that cannot be spelled, by their ids.
_objects: dict[int, Any] = {}


def lookup(number: int) -> Any:
    """The object that a listing made in this process refers to."""
    return _objects[number]


def without_stub(node: Node) -> Node:
    if call := py.stubbed_call(node):
        node = copy.copy(node)
        node.fn, node.inputs = py.Call(keywords=node.fn.keywords), [call.function, *call.arguments]
    return node


class _Speller(Speller):
    """Spells dtypes and library functions by their public names, and calls without stubs."""

    def constant(self, value: Any) -> str:
        if isinstance(value, np.dtype) and value.kind in "biufc":
            return f"np.dtype({str(value)!r})"
        if type(value) is float:
            return f"float({repr(value)!r})"
        if type(value) is type(len) and any(value is x for x in vars(builtins).values()):
            return str(value.__name__)
        if type(value) in (type(np.sum), type(lookup), type(len)):
            module, name = str(value.__module__), value.__name__
            is_public = module.partition(".")[0] == "numpy" and "._" not in module
            if is_public and getattr(sys.modules.get(module), name, None) is value:
                return f"np{module.removeprefix('numpy')}.{name}"
        return super().constant(value)

    def expression(self, node: Node) -> str:
        return super().expression(without_stub(node))


class _Listing(Source):
    """A trace's source without the tests of guards, and with an exception where the trace exits."""

    def _new_speller(self) -> Speller:
        return _Speller(self._name)

    def _write_function(self, trace: Trace, prologue: object) -> None:
        self.names.update(zip(trace.parameters, ("args", "kwargs"), strict=True))
        nodes = list(walk(trace.body))
        steps = {step for node in nodes if node.op is Op.GUARD for step in node.body}
        self._needed = {value for node in nodes if node not in steps for value in node.reads()}
        for node in reversed(nodes):
            if node in steps and not self._needed.isdisjoint(node.results):
                self._needed.update(node.reads())
        head = f"def {function_name(trace)}(*args, **kwargs):"
        self._suite(head, lambda: self._body(trace.body, ()))

    def _delete(self, values: Sequence[Value] | None) -> None:
        pass

    def _exit(self, node: Node, extra: str = "") -> str:
        return f"raise NotImplementedError({'Python takes over: ' + node.why!r})"

    def _guard(self, guard: Node, fail: Callable[[Node], str]) -> None:
        for step in guard.body:
            if not self._needed.isdisjoint(step.results):
                self._line(self._assignment(step), step)

    def _node(self, node: Node, tails: tuple[Node, ...]) -> None:
        if node.op is Op.GUARD:
            self._guard(node, str)
        elif node.op is Op.PYTHON:
            is_stub = stubs.WithLocals in map(class_of, node.results)
            if not is_stub and py.outermost(node.fn) is not Basic.RESOLVE_VIEW:
                self._line(self._assignment(node), node)
        elif not node.op.takes_interrupts:
            super()._node(node, tails)


def function_name(trace: Trace) -> str:
    """The trace's name, unless that is no identifier or would hide one that is needed."""
    name = trace.name.rpartition(".")[2]
    is_taken = name in ("np", "math", "support", "lookup") or hasattr(builtins, name)
    is_plain = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not re.fullmatch(r"c\d+", name)
    return name if is_plain and not is_taken and not keyword.iskeyword(name) else "run"


def listing(trace: Trace, signature: str) -> str:
    source = _Listing(trace, readable=True)
    constants = {k: value for k, value in source.namespace.items() if re.fullmatch(r"c\d+", k)}
    _objects.update({id(value): value for value in constants.values()})
    lines = [printable(f"# {trace.name}, as traced for ({signature})")]
    lines += ["import math"] * ("math." in source.text) + ["import numpy as np"]
    lines += ["from tracejit.ir import support"] * ("support." in source.text)
    if constants:
        lines += ["from tracejit.report.listing import lookup", ""]
    for name, value in constants.items():
        lines.append(printable(f"{name} = lookup({id(value)})  # {describe_constant(value)}"))
    return "\n".join([*lines, "", "", source.text])
