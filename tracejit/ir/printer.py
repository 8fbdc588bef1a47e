"""Traces and loop nests as text, a node a line."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from tracejit.ir.names import Names, describe_constant, printable
from tracejit.ir.nodes import Node, Trace
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import Speller
from tracejit.ir.python.operations import Operation
from tracejit.ir.values import AXES, Array, Value

_CITED_COLUMN = 76


def format_trace(trace: Trace, shown_as: Callable[[Node], Node] | None = None) -> str:
    printer = _Printer(shown_as)
    printer.names.update(zip(trace.parameters, ("args", "kwargs"), strict=True))
    return printer.text(f"trace {trace.name}(args, kwargs):", trace.body)


def format_nest(
    name: str, inputs: Sequence[Value], body: Sequence[Node], outputs: Sequence[Value]
) -> str:
    printer = _Printer(None)
    text = printer.text(f"{name}({', '.join(map(printer.declared, inputs))}):", body)
    return text + (f"\n  return {', '.join(map(printer.names.of, outputs))}" if outputs else "")


def operation(node: Node) -> str:
    """A short name for what a node does."""
    fn = getattr(node.fn, "__name__", node.fn)
    if node.op in (Op.MAP, Op.ROUTINE, Op.ALIAS):
        return str(fn)
    return node.op.value if fn is None or isinstance(fn, Operation) else f"{node.op.value}.{fn}"


class _Printer:
    """Gives the values and regions of one listing their names, and writes its lines."""

    def __init__(self, shown_as: Callable[[Node], Node] | None) -> None:
        self._shown_as = shown_as
        self.names = Names(readable=True)
        self.names.update({axis: f"i{k}" for k, axis in enumerate(AXES)})
        self.speller = Speller(self.names.of, describe_constant)
        self._labels: dict[Node, str] = {}
        self._cited = ""

    def text(self, head: str, body: Sequence[Node]) -> str:
        return "\n".join(map(printable, [head, *self._body(body, "  ")]))

    def kind(self, value: Value) -> str:
        kind = value.type
        if not isinstance(kind, Array):
            return str(kind)
        order = "" if kind.order == tuple(range(kind.ndim)) else f" order{kind.order}"
        element = kind.dtype if kind.dtype.names is None else "records"
        return f"{element}[{', '.join(map(self.speller.bare, kind.shape))}]{order}"

    def declared(self, value: Value) -> str:
        return f"{self.names.of(value)}: {self.kind(value)}"

    def _body(self, body: Sequence[Node], indent: str) -> Iterator[str]:
        for node in body:
            line = indent + self._node(self._shown_as(node) if self._shown_as else node)
            if node.where is not None:
                place = node.where.place
                if place != self._cited:
                    line, self._cited = f"{line:{_CITED_COLUMN}}  # {place}", place
            if node.body or node.op is not Op.GUARD:
                yield line
            yield from self._body(node.body, indent + "  ")

    def _label(self, region: Node) -> str:
        region = region.original or region
        return self._labels.setdefault(region, f"{region.op.value}{len(self._labels) + 1}")

    def _node(self, node: Node) -> str:
        op, inputs = node.op, ", ".join(map(self.speller.bare, node.inputs))
        results = ", ".join(map(self.declared, node.results))
        if op is Op.LOOP:
            return self._loop(node)
        if op in (Op.BLOCK, Op.KERNEL):
            head = self._label(node) if op is Op.BLOCK else f"{node.name}({inputs})"
            return f"{head} -> {results}:" if results else f"{head}:"
        if op in (Op.GUARD, Op.IF):
            return f"{op.value} {inputs}".rstrip() + ":"
        if op is Op.JUMP:
            target = node.target
            verb = "again" if target.op is Op.LOOP else "leave"
            return f"{verb} {self._label(target)}" + (f"({inputs})" if inputs else "")
        if op.is_side_exit:
            condition = f"unless {inputs} " if inputs else ""
            return f"exit {condition}({node.why})"
        if op.takes_interrupts:
            return operation(node)
        if op is Op.RETURN:
            return f"return {inputs}"
        if op is Op.REQUIRE:
            return f"require {self.speller.expression(node)}"
        if op is Op.PYTHON:
            text = "effect " * node.effect + self.speller.expression(node)
        elif op.accesses_element:
            text = self.speller.expression(node)
        elif op is Op.VIEW:
            base, *indices = map(self.speller.bare, node.inputs)
            text = f"view {base}[{', '.join(indices)}]"
        else:
            axes = f", axes={node.axes}" if node.axes else ""
            offset = f", offset={node.offset}" if node.offset else ""
            text = f"{operation(node)}({inputs}{axes}{offset})"
        comma = "," * (type(node.fn) is py.Unpacked and len(node.results) == 1)
        return f"{results}{comma} = {text}" if results else text

    def _loop(self, node: Node) -> str:
        count, initial = node.trip_count, node.passed
        text = self._label(node)
        if count is not None:
            start = f"{self.speller.bare(node.first)} + " if node.first is not None else ""
            text += f" for {self.names.of(node.index)} in {start}range({self.speller.bare(count)})"
        carried = zip(
            map(self.declared, node.results), map(self.speller.bare, initial), strict=True
        )
        if node.results:
            text += f" with {', '.join(f'{name} = {value}' for name, value in carried)}"
        if node.lanes:
            text += f", {node.lanes} lanes {self.names.of(node.lane)}"
        return text + ", on threads" * node.threads + ":"
