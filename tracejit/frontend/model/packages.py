"""Which Python code the tracer looks into, by where it lives and what it holds.

The user's own code is always inlined, and that of Python and NumPy never is (`origins.py`). Code
of another installed package is inlined only if it is small and numeric:

    def lerp(a, b, t): return a + (b - a) * t     # inlined, from whatever package
    def score(y, guess):                          # one graph break: it names a `validate`
        y, guess = validate(y, guess)             # that leads to thousands of lines

That is judged before tracing, from the code and all that it names. So it costs next to nothing,
and the disk cache's key, which has to cover all inlined code, can make the same judgement.
"""

from __future__ import annotations

import importlib.machinery
import sys
import types
from collections.abc import Iterator
from typing import Any

from tracejit import origins
from tracejit.frontend.classes import bases_and_methods, is_immutable
from tracejit.ir.originals import np

#: The lines of code that a small function or class may come to, with all that it names.
MAX_LINES = 150
#: The parts of the platform that numeric code uses.
_NUMERIC = frozenset({
    "builtins", "numpy", "math", "cmath", "operator", "_operator", "itertools", "functools",
    "random", "_random", "numbers", "collections", "typing", "abc", "dataclasses", "enum",
    "warnings", "_warnings",
})  # fmt: skip
_EXTENSIONS = tuple(importlib.machinery.EXTENSION_SUFFIXES)


def package_of(value: Any) -> str:
    """The `origins.package_of` a Python function, a class or a module."""
    if type(value) is types.FunctionType:
        return origins.package_of(origins.file_of_function(value))
    name = vars(value).get("__name__") if type(value) is types.ModuleType else value.__module__
    return origins.package_of(origins.file_of_module(name))


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from codes_in(constant)


class Packages:
    """The judgements made for one trace, or for one key of the disk cache."""

    def __init__(self) -> None:
        #: The user's code, and the installed packages that hold a function which is jitted.
        self.own = {origins.USER}
        #: By id. Holding the object keeps the id unique.
        self._small: dict[int, tuple[bool, Any]] = {}
        self._pure: dict[str, bool] = {}

    def adopt(self, jitted: Any) -> None:
        """Count the package of a jitted function or class, and of what it wraps, as the user's."""
        seen = []
        while jitted not in seen:
            seen.append(jitted)
            self.own |= {package_of(jitted)} - {origins.PLATFORM}
            if type(inner := vars(jitted).get("__wrapped__")) is types.FunctionType:
                jitted = inner

    def is_inlined(self, code: Any) -> bool:
        """Whether a Python function or a class is the user's, or else small and numeric."""
        if (package := package_of(code)) in self.own or package == origins.PLATFORM:
            return package != origins.PLATFORM
        if id(code) not in self._small:
            self._small[id(code)] = self._is_small_and_numeric(code), code
        return self._small[id(code)][0]

    def is_pure_python(self, code: Any) -> bool:
        """Whether a function or class is of an installed package with no extension module."""
        if (package := package_of(code)) not in self._pure:
            files = map(origins.file_of_module, list(sys.modules))
            compiled = (origins.package_of(x) for x in files if x.endswith(_EXTENSIONS))
            self._pure[package] = package != origins.PLATFORM and package not in compiled
        return self._pure[package]

    def _is_small_and_numeric(self, root: Any) -> bool:
        pending, seen, lines = [root], {id(root)}, 0
        for value in pending:
            is_function = type(value) is types.FunctionType
            code = value if is_function or issubclass(type(value), type) else type(value)
            package = origins.PLATFORM if _is_in_c(code) else package_of(code)
            if package == origins.PLATFORM and not _is_numeric(value, code):
                return False
            if package == origins.PLATFORM or package in self.own:
                continue
            if is_function:
                codes = codes_in(value.__code__)
                lines += len({line for each in codes for _, _, line in each.co_lines() if line})
            if lines > MAX_LINES:
                return False
            for part in _named_by(value) if is_function else bases_and_methods(code):
                if id(part) not in seen:
                    seen.add(id(part))
                    pending.append(part)
        return True


def _is_in_c(code: Any) -> bool:
    return type(code) is not types.FunctionType and is_immutable(code)


def _is_numeric(value: Any, code: Any) -> bool:
    """For an object of the platform or of an extension module. `code` is itself or its class."""
    if type(value) is types.ModuleType:
        name = vars(value).get("__name__")
    elif type(value) is types.BuiltinFunctionType:
        name = value.__module__ or type(value.__self__).__module__
    else:
        name = code.__module__
    return type(value) is np.ufunc or str(name).partition(".")[0] in _NUMERIC


def _named_by(function: types.FunctionType) -> Iterator[Any]:
    """The cells and globals that a function uses, and what it may take from installed modules."""
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            continue
    names = {name for code in codes_in(function.__code__) for name in code.co_names}
    scopes = [function.__globals__]
    for scope in scopes:
        for value in (scope[name] for name in names if name in scope):
            if type(value) is not types.ModuleType or package_of(value) == origins.PLATFORM:
                yield value
            elif all(vars(value) is not other for other in scopes):
                scopes.append(vars(value))
