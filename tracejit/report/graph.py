"""A trace as a Graphviz graph."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Sequence

from tracejit.ir.names import describe_constant, printable
from tracejit.ir.nodes import Location, Node, Trace, root_of, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.printer import operation
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import example_of
from tracejit.ir.python.operations import Basic
from tracejit.ir.python.spelling import spell_operation
from tracejit.ir.values import (
    Array,
    Object,
    Scalar,
    Value,
    is_array,
    is_dynamic,
    is_scalar,
    values_in,
)

_LAYOUT_SECONDS = 20
_STYLE = """\
  graph [fontname=Helvetica, fontsize=11, labeljust=l, ranksep=0.28, nodesep=0.2];
  node [fontname=Helvetica, fontsize=10, shape=box, style="rounded,filled", fillcolor=white,
        color="#57606a", margin="0.09,0.04", height=0.25];
  edge [color="#57606a", arrowsize=0.6];"""
_CLUSTERS = {
    Op.KERNEL: 'style="rounded,filled"; fillcolor="#e3f4e6"; color="#2da44e";',
    Op.LOOP: 'style="rounded,filled"; fillcolor="#0969da12"; color="#0969da";',
    Op.IF: 'style="rounded,dotted"; color="#57606a";',
}
_OUTSIDE = 'shape=ellipse, fillcolor="#eaeef2"'
_IN_PYTHON = 'fillcolor="#fff1c2"'


def to_dot(trace: Trace) -> str:
    """Solid edges carry data, and dashed ones keep writes and effects in order."""
    drawing = _Drawing(_telling(trace))
    drawing.region(trace.body, "  ")
    lines = [f"digraph {_quoted(trace.name)} {{", _STYLE, *drawing.lines]
    lines += [f"  {a} -> {b}{style};" for (a, b), style in drawing.edges.items()]
    return "\n".join([*lines, "}", ""])


def to_svg(dot: str) -> str | None:
    """None where Graphviz is missing, fails or takes too long."""
    if (program := shutil.which("dot")) is None:
        return None
    try:
        done = subprocess.run(
            [program, "-Tsvg"], input=dot.encode(), capture_output=True, timeout=_LAYOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.decode()


def _quoted(*lines: str) -> str:
    """Graphviz acts on backslashes and on HTML entities, even within quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines if line) + '"'


def _place(where: Location | None) -> str:
    return where.place if where else ""


def _kind(value: Value) -> str:
    kind = value.type
    if not isinstance(kind, Array):
        return "" if kind == Object() else str(kind)
    sizes = ("?" if size is None else str(size) for size in map(example_of, kind.shape))
    return f"{kind.dtype}[{', '.join(sizes)}]"


def _is_bookkeeping(value: Value) -> bool:
    """Sizes, indices and conditions would crowd out the arithmetic."""
    kind = value.type
    return isinstance(kind, Scalar) and kind.weak and kind.dtype.kind in "bi"


def _telling(trace: Trace) -> set[Node]:
    """The nodes worth a box: not those that only feed checks, nor casts of scalars."""
    needed: set[Value] = set()
    nodes = set()
    for node in reversed(list(walk(trace.body))):
        is_work = node.op in (Op.ALLOC, Op.ROUTINE) or not node.op.is_pure
        is_drawn = not node.op.only_checks and node.op is not Op.KERNEL
        if is_drawn and (is_work or not needed.isdisjoint(node.results)):
            needed.update(node.reads())
            is_scalar_map = node.op is Op.MAP and not is_array(node.result)
            if not (is_scalar_map and (node.fn is Fn.CAST or _is_bookkeeping(node.result))):
                nodes.add(node)
    return {node for node in nodes if not node.op.is_view and node.op is not Op.EXIT}


class _Drawing:
    """Collects the boxes and edges of one trace, as lines of DOT."""

    def __init__(self, telling: set[Node]) -> None:
        self._telling = telling
        #: All the boxes that lead to each box.
        self._before: dict[str, set[str]] = {}
        self.lines: list[str] = []
        self.edges: dict[tuple[str, str], str] = {}
        self._count = 0
        #: The boxes that each value comes from, through any nodes that are not drawn.
        self._sources: dict[Value, list[str]] = {}
        self._read_by_guards: set[Value] = set()
        #: By buffer, or None for Python's effects: the last write, and the reads since.
        self._writer: dict[Value | None, str] = {}
        self._readers: dict[Value | None, list[str]] = {}

    def _box(self, indent: str, style: str, *label: str) -> str:
        self._count += 1
        self.lines.append(
            f"{indent}n{self._count} [label={_quoted(*label)}{style and ', ' + style}];"
        )
        return f"n{self._count}"

    def _origins(self, operands: Sequence[object]) -> list[str]:
        found = []
        for value in (value for operand in operands for value in values_in(operand)):
            if value not in self._sources and value in self._read_by_guards:
                is_copy = value.node.fn is py.COPY
                earlier = self._sources.get(value.node.inputs[0]) if is_copy else None
                self._sources[value] = earlier or (
                    [self._box("  ", _OUTSIDE, value.label, _kind(value))]
                    if value.label and not value.is_size
                    else []
                )
            found += self._sources.get(value, [])
        return list(dict.fromkeys(found))

    def region(self, body: Sequence[Node], indent: str) -> None:
        for node in body:
            if node.op is Op.GUARD:
                self._read_by_guards.update(x for step in node.body for x in step.results)
            elif node.op is Op.BLOCK:
                self.region(node.body, indent)
            elif node.op in _CLUSTERS:
                self._cluster(node, indent)
            elif node.op is Op.JUMP:
                self._jump(node)
            elif node not in self._telling:
                data = [node.array] if node.op.is_view else node.inputs
                self._sources.update(dict.fromkeys(node.results, self._origins(data)))
            else:
                self._operation(node, indent)

    def _cluster(self, node: Node, indent: str) -> None:
        self._count += 1
        label = _quoted(f"{node.name or node.op.value}, {_place(node.where)}")
        mark = len(self.lines)
        self.lines.append(f"{indent}subgraph cluster_{self._count} {{")
        self.lines.append(f"{indent}  label={label}; {_CLUSTERS[node.op]}")
        for result, initial in zip(node.results, node.inputs[1:], strict=False):
            if node.op is Op.LOOP and not _is_bookkeeping(result):
                box = self._box(indent + "  ", _OUTSIDE, "carried", _kind(result))
                self.edges.update({(origin, box): "" for origin in self._origins([initial])})
                self._sources[result] = [box]
        self.region(node.body, indent + "  ")
        self.lines.append(f"{indent}}}")
        if len(self.lines) == mark + 3:
            del self.lines[mark:]

    def _jump(self, node: Node) -> None:
        target = node.target
        for result, operand in zip(target.results, node.inputs, strict=True):
            origins, known = self._origins([operand]), self._sources.get(result, [])
            if target.op is Op.BLOCK:
                self._sources[result] = [*known, *origins]
            else:
                back = {(a, b): " [constraint=false]" for a in origins for b in known if a != b}
                self.edges.update(back)

    def _operation(self, node: Node, indent: str) -> None:
        if py.outermost(node.fn) is Basic.RESOLVE_VIEW:
            return
        title = operation(node)
        if call := py.stubbed_call(node):
            function = call.function
            title = (
                f"{function.label if type(function) is Value else describe_constant(function)}()"
            )
        elif node.op is Op.PYTHON:
            title = spell_operation(node.fn, ["·"] * len(node.inputs), describe_constant)[:32]
        elif node.op is Op.MAP and any(is_scalar(x) and not is_dynamic(x) for x in node.inputs):
            title += f"({', '.join('·' if is_dynamic(x) else f'{x:.4g}' for x in node.inputs)})"
        kind = _kind(node.result) if node.results else ""
        line = f"line {node.where.line}" if node.where and node.op is not Op.RETURN else ""
        style = {Op.PYTHON: _IN_PYTHON, Op.RETURN: _OUTSIDE}.get(node.op, "")
        origins = self._origins(node.inputs)
        box = self._box(indent, style, title, ", ".join(filter(None, (kind, line))))
        self.edges.update({(origin, box): "" for origin in origins})
        self._sources.update({result: [box] for result in node.results})
        self._before[box] = set(origins).union(*(self._before.get(x, ()) for x in origins))
        self._order(node, box)

    def _order(self, node: Node, box: str) -> None:
        buffers: list[Value | None] = [root_of(x) for x in node.inputs if is_array(x)]
        written = buffers[:1] if node.op.writes else [None] * node.effect
        earlier = [self._writer[x] for x in (*buffers, *written) if x in self._writer]
        for buffer in buffers:
            self._readers.setdefault(buffer, []).append(box)
        for buffer in written:
            earlier += self._readers.pop(buffer, [])
            self._writer[buffer] = box
        for other in reversed(earlier):
            if other != box and other not in self._before[box]:  # Data may order them already.
                self.edges[other, box] = ' [style=dashed, color="#bf3989"]'
                self._before[box] |= {other, *self._before[other]}
