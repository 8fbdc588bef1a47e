"""Which functions have a lowering.

A primitive records nodes. It gets the recorder, then the call's arguments with lists
and tuples opened up. A composite is plain NumPy and loops, traced like a user's code.
Either may decline, by raising `Unsupported` or by not accepting a keyword, and the
call then runs in NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

#: By the function, or by `(np.ndarray or np.ufunc, attribute name)`.
PRIMITIVES: dict[Any, Callable[..., Any]] = {}
COMPOSITES: dict[Any, Callable[..., Any]] = {}
#: By a node's function, its derivative in each operand. See `library/tangents.py`.
TANGENTS: dict[Any, tuple[Callable[..., Any] | None, ...]] = {}
#: By a function's own name: its module, its path from there, and its composite.
ByName = dict[str, list[tuple[str, list[str], Callable[..., Any]]]]
#: The composites of an optional package's functions.
NAMED_COMPOSITES: ByName = {}
INTRINSICS: set[Callable[..., Any]] = set()


def registers(table: dict[Any, Any], *keys: Any) -> Callable[[F], F]:
    """A decorator that enters its function in `table`, under each key."""

    def register(lowering: F) -> F:
        table.update(dict.fromkeys(keys, lowering))
        return lowering

    return register


def registers_by_name(table: ByName, module: str, *paths: str) -> Callable[[F], F]:
    """Like `registers`, for functions of a module that is not to be imported.

    A path may lead to a method. If that is bound, as `norm.logpdf` is, the composite has no `self`.
    """

    def register(function: F) -> F:
        for path in (path.split(".") for path in paths):
            table.setdefault(path[-1], []).append((module, path, function))
        return function

    return register


def composite_by_name(module: str, *paths: str) -> Callable[[F], F]:
    return registers_by_name(NAMED_COMPOSITES, module, *paths)


def primitive(*keys: Any) -> Callable[[F], F]:
    return registers(PRIMITIVES, *keys)


def composite(*keys: Any) -> Callable[[F], F]:
    return registers(COMPOSITES, *keys)


def is_composite_module(name: str) -> bool:
    """Whether traced code from this module stands for a function of NumPy's."""
    return name.startswith(f"{__package__}.")


def intrinsic(lowering: Callable[..., Any]) -> Callable[..., Any]:
    """A primitive with no NumPy counterpart, for composites to call."""
    INTRINSICS.add(lowering)
    return lowering
