"""How tracejit's own functions and classes tell the tracer what to make of them.

The packages above the frontend have things that cannot be traced as ordinary Python: a gradient,
a tape, `trace_print`. Each carries a `Declaration`, which the frontend looks up when it meets
the object. So the frontend has no list of them, and no import changes what it does.

    def stop_gradient(value): ...
    declare(stop_gradient, call=_trace_stop)    # traced as _trace_stop(tracer, value)

The lookups run none of the user's code, whatever object they are given.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Owner = TypeVar("Owner")

_ATTRIBUTE = "_tracejit_declaration"
_FORWARDS = "<tracejit forwards to __wrapped__>"


class Declaration(NamedTuple):
    #: The function or class. `functools.wraps` copies attributes, and the copy must not count.
    owner: Any = None
    #: Traces a call of the owner. It gets the tracer, and then the symbolic arguments.
    call: Callable[..., Any] | None = None
    #: For a class whose instances exist only in the tracer, so that no exit can rebuild one.
    is_imitated: bool = False


_NONE = Declaration()


def declare(owner: Owner, **fields: Any) -> Owner:
    setattr(owner, _ATTRIBUTE, Declaration(owner, **fields))
    return owner


def declaration_of(value: Any) -> Declaration:
    """What a function or class has itself declared. For anything else, every field is empty."""
    if type(value) is not types.FunctionType and type(value) is not type:
        return _NONE
    found = vars(value).get(_ATTRIBUTE)
    return found if type(found) is Declaration and found.owner is value else _NONE


def declare_forwarding(code: types.CodeType) -> types.CodeType:
    """A copy of `code`, whose functions are traced as calls of their `__wrapped__`.

    The mark is in the code, so that a guard on `__code__` covers it and a pickled copy keeps it.
    """
    return code.replace(co_consts=(*code.co_consts, _FORWARDS))


def shares_defaults(function: Any) -> bool:
    """False if a forwarding function's defaults have been assigned since it was last called."""
    plain = function.__wrapped__
    return type(plain) is not types.FunctionType or (
        function.__defaults__ is plain.__defaults__
        and function.__kwdefaults__ is plain.__kwdefaults__
    )


def is_forwarding(code: types.CodeType) -> bool:
    return bool(code.co_consts) and type(last := code.co_consts[-1]) is str and last == _FORWARDS
