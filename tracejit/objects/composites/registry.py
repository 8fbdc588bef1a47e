"""The table of composites, and the few primitives that they are written with."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from tracejit.frontend.classes import ABSENT, in_class

Replacement = TypeVar("Replacement")

#: By the id of what each replaces.
COMPOSITES: dict[int, Any] = {}
#: What `Stepper.step` gives when there are no more items.
DONE: Any = type("Done", (), {})
#: The default of a parameter for which None is a value like any other.
OMITTED: Any = type("Omitted", (), {})

#: `builtin(function, *args)` calls the real function, and never its composite.
builtin: Callable[..., Any] = operator.call


def composite(*replaced: object) -> Callable[[Replacement], Replacement]:
    """Compile this function or class in place of these. A call that does not bind is spared."""

    def register(replacement: Replacement) -> Replacement:
        COMPOSITES.update(dict.fromkeys(map(id, replaced), replacement))
        return replacement

    return register


def is_native(items: object) -> bool:
    """Whether a loop over these would be compiled. The compiler answers this; CPython says no."""
    return False


def is_virtual(items: object) -> bool:
    """Whether this is an iterator that has not been allocated. The same goes for this."""
    return False


def is_iterator(value: object) -> bool:
    """The compiler knows this from the class."""
    return in_class(type(value), "__next__") is not ABSENT


def usually(condition: bool) -> bool:
    """The condition. No code is compiled for its being false, until a run finds that it is."""
    return condition


def error_of(function: Callable[..., Any], *args: Any) -> BaseException:
    """What a builtin raises for these arguments, in its own words."""
    try:
        function(*args)
    except Exception as error:
        return error.with_traceback(None)
    raise AssertionError(f"{function} has accepted {args}")


@functools.cache
def class_method(cls: type, name: str) -> Any:
    """A class method that is written in C, as one object. Each look-up would make another."""
    return getattr(cls, name)


class Underway:
    """Lets `for` go on with an iterator, without calling that one's `__iter__`.

    A builtin such as `zip` calls only `__next__`. The user's `__iter__` may rewind, or be missing.
    """

    __slots__ = ("iterator",)

    def __init__(self, iterator: Any) -> None:
        self.iterator = iterator

    def __iter__(self) -> Any:
        return self.iterator


class Stepper:
    """An iterator whose end needs no exception. Only an exit ever makes a real one.

    It keeps a source as `self.items = Underway(iter(items))`, and draws one item from that with
    `for item in self.items: return item`.
    """

    __slots__ = ()
    #: The parameters that have to be small positive constants, as each unrolls some loops.
    counts: tuple[str, ...] = ()

    #: Whether it suits a call. This takes the classes of the arguments, in their places.
    accepts: ClassVar[Callable[..., bool]] = staticmethod(lambda *classes, **named: True)

    def step(self) -> Any:
        """The next item, or `DONE`."""
        raise NotImplementedError

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        if (item := self.step()) is DONE:
            raise StopIteration
        return item
