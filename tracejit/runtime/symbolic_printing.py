"""`trace_print`, as the tracer meets it.

The text rides on a node until tracing ends, so that it is discarded with the rest of any
attempt that the tracer takes back.
"""

from __future__ import annotations

from typing import Any

from tracejit.frontend.effects import reify
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Choice, Fields, Mixed, Ref, Sym, class_of, is_concrete
from tracejit.ir.nodes import Trace, walk
from tracejit.ir.poly import Poly
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import example_of
from tracejit.ir.values import Value, is_dynamic, is_numeric, shape_of, type_of


class _Shown(str):
    """Text that containers show without quotes."""

    __repr__ = str.__str__


def record(t: Tracer, /, *values: Sym, sep: Sym = None, end: Sym = None) -> None:
    # Operations have no names, so a value takes that of a variable that holds it.
    names = {id(value): name for name, value in reversed(t.frame.locals.items())}
    text = (sep if type(sep) is str else " ").join(str(_shown(t, x, names)) for x in values)
    marker = reify.create(t, None, py.COPY, None).node
    marker.prints = t.site, text + (end if type(end) is str else "\n")


def take(trace: Trace) -> list[str]:
    """Remove the markers from a trace, and return their text in program order."""
    # A peeled iteration, or an arm traced for each type of a value, repeats a marker.
    found = dict.fromkeys(x.prints for x in walk(trace.body) if x.prints is not None)
    for body in (trace.body, *(node.body for node in walk(trace.body))) if found else ():
        body[:] = [node for node in body if node.prints is None]
    return [text for _, text in found]


def _shown(t: Tracer, value: Sym, names: dict[int, str], depth: int = 0) -> Any:
    cls = class_of(value)
    if type(value) is Mixed:
        return _tensor(value.payload, names.get(id(value)))
    if is_dynamic(value) and is_numeric(value):
        return _tensor(value, names.get(id(value)))
    if type(value) is Choice:
        options = (repr(_shown(t, x, names, depth)) for x in value.options.values())
        return _Shown(" or ".join(options))
    contents = t.heap.get(value) if type(value) is Ref else value
    if depth < 8 and cls is dict and type(contents) is Fields:
        return {key: _shown(t, x, names, depth + 1) for key, x in contents.as_dict().items()}
    if depth < 8 and isinstance(contents, tuple) and cls and issubclass(cls, list | tuple):
        items = [_shown(t, item, names, depth + 1) for item in contents]
        return items if cls is list else tuple(items)
    return value if is_concrete(value) else _Shown(f"<{cls.__name__ if cls else 'object'}>")


def _tensor(operand: Any, variable: str | None) -> _Shown:
    value = operand.atom if type(operand) is Poly else operand
    name = variable or "value"
    if variable is None and type(value) is Value:
        node = value.node
        name = value.label or (getattr(node.fn, "__name__", node.op.value) if node else name)
    shape = tuple(example_of(size) for size in shape_of(operand))
    return _Shown(f'Tensor("{name}", shape={shape}, dtype={type_of(operand).dtype})')
