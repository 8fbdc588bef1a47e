"""The forms of `PYTHON` node that a later stage has to recognise, each spelt once."""

from __future__ import annotations

import keyword
from collections.abc import Iterable
from typing import Any

from tracejit.ir.nodes import Node, Op

COPY = "{}"
IDENTITY = "{} is {}"
SHAPE = "{}.shape"
SET_ITEM = "{}[{}] = {}"
APPEND = "{}.append({})"
SET_CELL = "{}.cell_contents = {}"

_CALL = "{0}("


def call(count: int, names: Iterable[str] = ()) -> str:
    """Source that calls operand 0 with the others, of which the last go by name."""
    items = [f"{{{k}}}" for k in range(1, count + 1)]
    names = list(names)
    for k, name in enumerate(names, count - len(names)):
        quoted = repr(name).replace("{", "{{").replace("}", "}}")
        plain = name.isidentifier() and name.isascii() and not _is_reserved(name)
        items[k] = f"{name}={items[k]}" if plain else f"**{{{{{quoted}: {items[k]}}}}}"
    return f"{_CALL}{', '.join(items)})"


def sized_call(count: int, rank: int) -> str:
    """Like `call`, with `rank` more operands that make up its `size`."""
    sizes = "".join(f"{{{count + 1 + k}}}, " for k in range(rank))
    return f"{call(count)[:-1]}, size=({sizes[:-1]}))" if rank else call(count)


def _is_reserved(name: str) -> bool:
    return keyword.iskeyword(name) or name == "__debug__"


def reads_attribute(node: Node, name: str) -> bool:
    return node.op is Op.PYTHON and bool(node.fn.endswith(f".{name}"))


def is_call(node: Node, positional: int = 0) -> bool:
    """Whether it calls operand 0 with at least so many positional arguments."""
    return node.op is Op.PYTHON and bool(node.fn.startswith(call(positional)[:-1]))


def without_first_operand(node: Node) -> str:
    """The source of a call, with its first argument called in place of operand 0."""
    return "{1}(" + str(node.fn).removeprefix(_CALL + "{1}").removeprefix(", ")


def pure_call(node: Node) -> tuple[Any, Any]:
    """The function and first argument of a library call that changes nothing, or two Nones."""
    # Operand 0 is the stub that poses as the user's frame.
    if is_call(node, positional=2) and not node.attrs["effect"]:
        return node.inputs[1], node.inputs[2]
    return None, None


def is_statement(node: Node) -> bool:
    return node.op is Op.PYTHON and (node.fn.startswith("del ") or " = {" in node.fn)


def is_release(node: Node) -> bool:
    """Whether it is the last use of an object that may have a finaliser."""
    return node.op is Op.PYTHON and node.fn == COPY and bool(node.attrs.get("effect"))
