"""Objects of a library that the trace need not make, since it compiles all that is done with them.

    norm(mu, sigma).pdf(x)          # no frozen distribution is made
    A.T @ y                         # nor a sparse matrix

Such an object is a `Ref` that holds the call which would make it. Its class's methods and
properties can be looked up. Any other use makes it escape, and the next attempt leaves the call to
Python. At an exit the call is made, so the library's own code builds what CPython gets.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import FunctionType

from tracejit.frontend.model.state import DECLINED, Tracer
from tracejit.frontend.model.symbolic import Fields, Postponed, Ref, Sym


def make(t: Tracer, cls: type, maker: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """The instance of `cls` that a call gives, or `DECLINED` if it escapes.

    The call must not raise, and must give an equal object whenever it is made.
    """
    if t.site in t.profile.real:
        return DECLINED
    return t.new(cls, Postponed(maker, tuple(args), Fields.of(kwargs)))


def call_of(t: Tracer, value: Sym) -> Postponed | None:
    """The call that stands for `value`, if it is postponed."""
    contents = t.heap.get(value) if type(value) is Ref else None
    return contents if type(contents) is Postponed and not contents.is_array_like else None


def allow_only_methods(t: Tracer, value: Sym, entry: object) -> None:
    """Restart if `value` is postponed, and its class's `entry` is no method or property."""
    if type(value) is Ref and call_of(t, value) and type(entry) not in (FunctionType, property):
        raise t.realise(value)
