"""Which of its callers' variables a function that runs in Python may look at.

Any function can reach them, by `sys._getframe(1).f_locals`. But to keep every variable for every
call would give memory to arrays that are now fused away, and slow a loop that only logs. So a
callee is given

- every variable, if its code looks at frames, or if it gets a string that is made at run time;
- none, if it belongs to a library that is known not to look;
- otherwise those that exist anyway, and any that a string names, as `df.query("a > @limit")` does.
"""

from __future__ import annotations

import functools
import re
import sys
import types
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tracejit import origins
from tracejit.frontend import bytecode
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.effects import prospective
from tracejit.frontend.guards import outside
from tracejit.frontend.model.examples import UNKNOWN
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import (
    Bound,
    Closure,
    Compound,
    Method,
    Sym,
    class_of,
    reachable,
)
from tracejit.ir.values import Value, is_numeric

_DEBUGGING = frozenset({"inspect", "traceback", "pdb", "bdb", "code"})
#: Modules that call functions given to them earlier, which may look further up the stack.
_WRAPPING = frozenset({"contextlib", "functools", "_functools", "unittest", "__main__"})
#: The packages that never look at their callers' variables.
_BLIND = sys.stdlib_module_names - _DEBUGGING - _WRAPPING
_BLIND |= {"numpy", "scipy", "matplotlib", "tqdm", "tracejit"}
_LOOKING_NAMES = frozenset({"f_locals", "getargvalues", "set_trace", "breakpoint"})
_FRAME_NAMES = frozenset({"_getframe", "currentframe", "f_back", "eval", "query", "evaluate"})
#: What a callee resolves to when there is no telling what it runs.
_ANY_CODE = (None, types.FunctionType, types.MethodType)
#: At most this many functions are searched, from the callee down.
_MAX_SEARCHED = 64
#: So many characters of a string are searched for the names of variables.
_MAX_TEXT = 2000


@dataclass(frozen=True)
class Sight:
    """What a callee may look at, besides the variables that exist anyway."""

    #: None stands for all.
    names: Collection[str] | None
    #: Whether it may also change the lists and other objects that it finds.
    may_change: bool = False

    def among(self, code: types.CodeType) -> list[str]:
        variables = bytecode.listing(code).slots
        return [name for name in variables if self.names is None or name in self.names]


EVERYTHING = Sight(None, may_change=True)


def sight_of(t: Tracer, function: Sym, args: Sequence[Sym]) -> Sight | None:
    """The variables that a callee may look at, or None if it looks at no frames."""
    given = list(reachable(args, t.heap))
    callee = _resolved(function)
    callbacks = [x for x in map(_resolved, given) if _is_code(x)]
    if looks_at_locals([callee, *callbacks]) or _package(callee) in _DEBUGGING:
        return EVERYTHING
    # A builtin such as `getattr` or `next` runs the methods of the objects that it is given.
    # Those of unknown type are mostly arrays and numbers, in a trace that has yet to learn that.
    runs_methods = _package(callee) in ("builtins", "_operator", "tracejit")
    objects = (x for x in given if runs_methods and outside.is_object(x))
    classes = list(filter(None, map(class_of, objects)))
    packages = map(_package, (callee, *callbacks, *classes))
    if _BLIND.issuperset(packages) and types.GeneratorType not in classes:
        return None
    has_unknown_text = any(type(x) is Value and class_of(x) is str for x in given)
    return Sight(None if has_unknown_text else _matches(r"\w+", given))


def sight_of_the_rest(
    code: types.CodeType, scope: dict[str, Any], variables: Iterable[Sym], is_handed_over: bool
) -> Sight:
    """What may be looked at by the calls that CPython makes, which the tracer does not see.

    Any exit could lead to such a call. But keeping variables is slow, so most are kept only if the
    function always exits (`is_handed_over`).
    """
    # Not `co_consts`, which has the docstring too.
    loaded = [x.arg for x in bytecode.decode(code) if x.opcode is Opcode.CONST]
    if not is_handed_over:
        return Sight(_matches(r"(?<=@)\w+", loaded))
    examples = [outside.example(x) for x in reachable(variables, {}) if not is_numeric(x)]
    found = prospective.reached(code, scope, examples, _may_hold_lookers)
    codes = [code, *(x.__code__ for x in found if type(x) is types.FunctionType)]
    if any(not _LOOKING_NAMES.isdisjoint(prospective.names_in(x)) for x in codes):
        return EVERYTHING
    texts = [*loaded, *(x[:_MAX_TEXT] for x in found if type(x) is str)]
    # Otherwise the words of each `print(f"step {step}")` would be taken for variables.
    may_read_words = (
        len(found) >= prospective.MAX_OBJECTS
        or any(map(_is_foreign, found))
        or any(map(_may_reach_frames, codes))
    )
    return Sight(_matches(r"\w+" if may_read_words else r"(?<=@)\w+", texts))


def _is_foreign(value: Any) -> bool:
    """Whether it is of a package that may look up the words of a string, as numexpr does."""
    is_module = type(value) is types.ModuleType
    package = _package_named(vars(value).get("__name__")) if is_module else _package(value)
    return package is not None and package not in _BLIND and package not in _WRAPPING


def _may_reach_frames(code: types.CodeType) -> bool:
    if not origins.is_users(code.co_filename):
        return False
    imports = any(x.opcode is Opcode.IMPORT for x in bytecode.decode(code))
    return imports or not _FRAME_NAMES.isdisjoint(prospective.names_in(code))


def _may_hold_lookers(value: Any) -> bool:
    if type(value) is types.ModuleType:
        return _package_named(vars(value).get("__name__")) not in _BLIND
    return type(value) is types.SimpleNamespace or _package(value) not in _BLIND


def takes_weak_references(function: Sym, args: Sequence[Sym]) -> bool:
    """Whether a function belongs to `weakref`, or works on one of that module's containers."""
    packages = map(_package, (_resolved(function), *map(class_of, args[:1])))
    return not {"weakref", "_weakref", "_weakrefset"}.isdisjoint(packages)


def may_make_finaliser(function: Sym, *args: Sym) -> bool:
    """Whether a call may return an object with a finaliser, though its example shows none.

    Operators and numeric functions are not suspected. They are most of what runs in Python while
    a first trace waits to learn its types.
    """
    package = _package(callee := _resolved(function))
    if package == "builtins":
        return callee in (iter, next, zip, map, filter, enumerate)
    is_numerical = package in ("numpy", "scipy") and any(map(outside.is_unknown, args))
    return not is_numerical and package not in ("_operator", "math", "cmath")


def _matches(pattern: str, values: Sequence[Any]) -> set[str]:
    return {word for x in values if type(x) is str for word in re.findall(pattern, x)}


def _resolved(function: Sym) -> Any:
    """The real function behind a symbolic one, or else its class, or None."""
    if type(function) is Bound:
        return _resolved(function.function)
    if type(function) is Method:
        return _resolved(getattr(class_of(function.receiver), function.name, None))
    if type(function) is Value:
        example = UNKNOWN if is_numeric(function) else outside.example(function)
        return example if _is_code(example) else class_of(function)
    return function


def _is_code(value: Any) -> bool:
    return type(value) in (types.FunctionType, Closure, functools.partial)


def _package(callee: Any) -> str | None:
    """Where a function or class is defined. Nothing is asked of any other object."""
    if type(callee) is types.FunctionType:
        module = callee.__globals__.get("__name__")
    elif type(callee) in (types.MethodDescriptorType, types.WrapperDescriptorType):
        module = callee.__objclass__.__module__
    elif type(callee) is types.BuiltinFunctionType:
        module = callee.__module__ or type(callee.__self__).__module__
    elif isinstance(callee, Compound) or any(callee is x for x in _ANY_CODE):
        return None
    else:
        module = (callee if isinstance(callee, type) else type(callee)).__module__
    return _package_named(module)


def _package_named(module: Any) -> str | None:
    if type(module) is not str:
        return None
    file = origins.file_of_module(module)
    is_namesake = not file.startswith("<") and origins.is_users(file)
    return "__main__" if is_namesake else module.partition(".")[0]


def looks_at_locals(functions: Sequence[Any]) -> bool:
    """Whether these functions, or others of their modules that they name, read `f_locals`."""
    pending, seen = list(functions), set[int]()
    while pending and len(seen) < _MAX_SEARCHED:
        function = pending.pop(0)
        if id(function) in seen:
            continue
        seen.add(id(function))
        if type(function) is functools.partial:
            pending.append(function.func)
        elif isinstance(function, type) and _package(function) not in _BLIND:
            methods = (vars(function).get(x) for x in ("__init__", "__call__", "__enter__"))
            pending += filter(None, methods)
        elif type(function) in (Closure, types.FunctionType):
            code, scope, wrapped = _contents(function)
            names = set(prospective.names_in(code))
            if not names.isdisjoint(_LOOKING_NAMES):
                return True
            if _package(function) not in _BLIND:
                pending += filter(_is_code, (wrapped, *map(scope.get, sorted(names))))
    return False


def _contents(function: Any) -> tuple[types.CodeType, dict[str, Any], Any]:
    """The code, the globals, and the function that it wraps, if any."""
    if type(function) is Closure:
        return function.code, function.globals, None
    return function.__code__, function.__globals__, vars(function).get("__wrapped__")
