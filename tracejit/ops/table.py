"""Which functions have a lowering.

A primitive records nodes. It gets the recorder, then the call's arguments with lists
and tuples opened up. A composite is plain NumPy and loops, traced like a user's code.
Either may decline, by raising `Unsupported` or by not accepting a keyword, and the
call then runs in NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Named(NamedTuple):
    """A composite, and where to find the function that it stands for."""

    module: str
    #: It may lead to a method. If that is bound, as `norm.logpdf` is, the composite has no `self`.
    path: tuple[str, ...]
    composite: Callable[..., Any]
    #: It is a *form*, which derivatives use and plain traces do not. See `derivatives/`.
    is_form: bool


#: By the function, or by `(np.ndarray or np.ufunc, attribute name)`.
PRIMITIVES: dict[Any, Callable[..., Any]] = {}
COMPOSITES: dict[Any, Callable[..., Any]] = {}
#: By a node's function, its derivative in each operand. See `library/tangents.py`.
TANGENTS: dict[Any, tuple[Callable[..., Any] | None, ...]] = {}
#: By a function's own name, for the functions of modules that are not to be imported.
NAMED_COMPOSITES: dict[str, list[Named]] = {}
INTRINSICS: set[Callable[..., Any]] = set()


def registers(table: dict[Any, Any], *keys: Any) -> Callable[[F], F]:
    """A decorator that enters its function in `table`, under each key."""

    def register(lowering: F) -> F:
        table.update(dict.fromkeys(keys, lowering))
        return lowering

    return register


def composite_by_name(module: str, *paths: str, is_form: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        for path in (tuple(path.split(".")) for path in paths):
            NAMED_COMPOSITES.setdefault(path[-1], []).append(Named(module, path, function, is_form))
        return function

    return register


def named_composites(name: str, is_form: bool) -> list[Named]:
    return [x for x in NAMED_COMPOSITES.get(name, ()) if x.is_form == is_form]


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
