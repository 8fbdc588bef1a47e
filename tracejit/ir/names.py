"""Names for values and constants in generated source. No text of the user's can become code."""

from __future__ import annotations

import collections
import re
import types
from typing import Any

from tracejit.ir.originals import np
from tracejit.ir.values import Value

_NAMED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, type(np.sum))


class Names(dict[Value, str]):
    """Identifiers. Each ends in `_` and a number, so none hides a keyword or a builtin."""

    def __init__(self, readable: bool) -> None:
        self._readable = readable
        self._counts: collections.Counter[str] = collections.Counter()

    def of(self, value: Value) -> str:
        if value not in self:
            label = value.label if self._readable else ""
            stem = re.sub(r"[^A-Za-z0-9]+", "_", label).strip("_")[:24].rstrip("_")
            stem = stem if stem[:1].isalpha() else "t"
            self._counts[stem] += 1
            self[value] = f"{stem}_{self._counts[stem]}"
        return self[value]


def printable(text: str) -> str:
    """One line, with nothing in it that a terminal or a parser acts on."""
    return "".join(char if char.isprintable() else " " for char in text)


def describe_constant(value: Any) -> str:
    """Text for an object that has no literal, found without running any of the user's code."""
    cls = type(value)
    if issubclass(cls, np.dtype | np.generic) or cls in (int, float, complex, range):
        return str(value)
    if cls is tuple and all(type(item) in (int, str) for item in value):
        return repr(value)
    if issubclass(cls, _NAMED) or cls is np.ufunc or cls.__name__ == "cython_function_or_method":
        return str(value.__name__)
    if cls is types.CodeType:
        return f"<code of {value.co_name}>"
    if cls is dict and type(value.get("__name__")) is str:
        return f"<globals of {value['__name__']}>"
    return f"<{cls.__name__}>"
