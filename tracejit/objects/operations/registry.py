"""The table of intrinsics: builtins for which the compiler emits code of its own."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from tracejit.objects.core import narrowing
from tracejit.objects.core.path import Path
from tracejit.objects.model.values import Outcome, Value

Handler = TypeVar("Handler", bound=Callable[..., Outcome])


class _Intrinsic(NamedTuple):
    handler: Callable[..., Outcome]
    #: How many arguments it may be given, and how many of them are resolved first.
    counts: range
    resolved: int
    #: The keywords by which its last arguments may be given.
    keywords: tuple[str, ...]

    def accepts(self, count: int, keywords: tuple[str, ...]) -> bool:
        is_full = count == self.counts[-1] and keywords == self.keywords
        return count in self.counts and (is_full or not keywords)


#: By the id of the builtin.
_INTRINSICS: dict[int, list[_Intrinsic]] = {}


def intrinsic(
    *builtins: object, resolved: int = 99, keywords: tuple[str, ...] = ()
) -> Callable[[Handler], Handler]:
    """Try this for calls of these. It gets its first arguments `resolved`."""

    def register(handler: Handler) -> Handler:
        code = handler.__code__
        most = 99 if code.co_flags & inspect.CO_VARARGS else code.co_argcount - 1
        least = code.co_argcount - 1 - len(handler.__defaults__ or ())
        for builtin in builtins:
            _INTRINSICS.setdefault(id(builtin), []).append(
                _Intrinsic(handler, range(least, most + 1), resolved, keywords)
            )
        return handler

    return register


def try_intrinsics(
    p: Path, builtin: object, args: list[Value], keywords: tuple[str, ...] = ()
) -> Outcome:
    """An instruction whose checks have failed twice, or whose error is caught, gets none."""
    if p.failures >= MOST_FAILURES or p.is_catching:
        return None
    for each in _INTRINSICS.get(id(builtin), ()):
        if each.accepts(len(args), keywords):
            given = [
                narrowing.resolve(p, x) if k < each.resolved else x for k, x in enumerate(args)
            ]
            if (outcome := each.handler(p, *given)) is not None:
                return outcome
    return None


#: After the first failure, an operation may have a more general native form.
MOST_FAILURES = 2
