"""The table of intrinsics: builtins for which the compiler emits code of its own."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TypeVar

from tracejit.objects.core import narrowing
from tracejit.objects.core.path import Path
from tracejit.objects.model.values import Outcome, Value

Handler = TypeVar("Handler", bound=Callable[..., Outcome])

#: By the id of the builtin: each handler, the arguments it takes, and how many of them to resolve.
_INTRINSICS: dict[int, list[tuple[Callable[..., Outcome], range, int]]] = {}


def intrinsic(*builtins: object, resolved: int = 99) -> Callable[[Handler], Handler]:
    """Try this for calls of these, by position. It gets its first arguments `resolved`."""

    def register(handler: Handler) -> Handler:
        code = handler.__code__
        most = 99 if code.co_flags & inspect.CO_VARARGS else code.co_argcount - 1
        least = code.co_argcount - 1 - len(handler.__defaults__ or ())
        for builtin in builtins:
            _INTRINSICS.setdefault(id(builtin), []).append(
                (handler, range(least, most + 1), resolved)
            )
        return handler

    return register


def try_intrinsics(p: Path, builtin: object, args: list[Value]) -> Outcome:
    """An instruction whose checks have failed twice, or whose error is caught, gets none."""
    if p.failures >= MOST_FAILURES or p.is_catching:
        return None
    for handler, counts, resolved in _INTRINSICS.get(id(builtin), ()):
        if len(args) in counts:
            given = [narrowing.resolve(p, x) if k < resolved else x for k, x in enumerate(args)]
            if (outcome := handler(p, *given)) is not None:
                return outcome
    return None


#: After the first failure, an operation may have a more general native form.
MOST_FAILURES = 2
