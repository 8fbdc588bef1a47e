"""Offering the object compiler the calls and the hot loops of one jitted function."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Hashable
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from tracejit import locks
from tracejit.frontend import bytecode
from tracejit.frontend.bytecode.instructions import NULL
from tracejit.frontend.bytecode.resume import Position
from tracejit.hidden_frames import calls_unseen
from tracejit.ir.originals import replaced_builtin
from tracejit.objects.model.control import control_of
from tracejit.objects.model.shapes import Knowledge
from tracejit.objects.native import layout
from tracejit.objects.program import Start
from tracejit.runtime.budget import Budget
from tracejit.runtime.object_tier.target import Left, Target
from tracejit.runtime.signals import Arguments, Keywords

if TYPE_CHECKING:
    pass

#: The most combinations of argument classes, or of bound variables, for one function or loop.
_MOST_TARGETS = 6
#: The most programs that may be running in one thread. Each may use a part of its stack.
_MOST_NESTED = 2
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_HAS_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class _Thread(threading.local):
    nested = 0


_this_thread = _Thread()


def _plain_call(target: Any, args: Arguments, kwargs: Keywords) -> tuple[Any, Arguments, Keywords]:
    while type(target) in (functools.partial, MethodType):
        if type(target) is MethodType:
            target, args = target.__func__, (target.__self__, *args)
        else:
            target, args, kwargs = target.func, (*target.args, *args), target.keywords | kwargs
    return target, args, kwargs


def _parameters(function: FunctionType, args: Arguments, kwargs: Keywords) -> dict[str, Any] | None:
    code = function.__code__
    if (
        not kwargs
        and len(args) == code.co_argcount
        and not code.co_kwonlyargcount
        and not code.co_flags & _HAS_STARS
    ):
        return dict(zip(code.co_varnames, args, strict=False))
    bare = FunctionType(code, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__  # Unlike the function, it has no `__wrapped__`.
    try:
        bound = inspect.signature(bare).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return None
    bound.apply_defaults()
    return dict(bound.arguments)


class ObjectTier:
    def __init__(
        self,
        budget: Budget,
        is_users: Callable[[str], bool],
        cache: bool,
        count: Callable[..., None],
    ) -> None:
        self._settings = budget, is_users, cache, count
        self._targets: dict[tuple[Hashable, ...], dict[Hashable, Target]] = {}
        #: What has been learnt for each combination of argument classes. Loops use the latest.
        self._knowledge = Knowledge()
        self._lock = locks.RLock()

    @property
    def targets(self) -> list[Target]:
        return [x for variants in list(self._targets.values()) for x in list(variants.values())]

    def _target(self, start: Start, variant: Hashable) -> Target | None:
        variants = self._targets.setdefault((id(start.code), id(start.globals), start.header), {})
        if variant not in variants and len(variants) < _MOST_TARGETS:
            if start.header is None and variants:
                self._knowledge = Knowledge()
            variants[variant] = Target(start, self._knowledge, *self._settings)
        return variants.get(variant)

    def is_ready(self, target: Target, values: list[Any]) -> bool:
        """Compile it if need be, and say whether it can run now."""
        self._knowledge = target.knowledge
        if (target.compiled is None or target.compiled.is_outdated) and target.may_compile:
            if replaced_builtin() is not None or not layout.is_as_expected():
                return False
            with self._lock:
                target.prepare(values)
        return target.compiled is not None and _this_thread.nested < _MOST_NESTED

    @calls_unseen("run")
    def run(self, target: Target, values: list[Any]) -> Any:
        _this_thread.nested += 1
        try:
            return target.run(values)
        finally:
            _this_thread.nested -= 1

    def target_for_call(
        self, callee: Any, args: Arguments, kwargs: Keywords
    ) -> tuple[Target, list[Any]] | None:
        function, args, kwargs = _plain_call(callee, args, kwargs)
        if type(function) is not FunctionType:
            return None
        code = bytecode.original(function.__code__)
        if code.co_flags & _SUSPENDS or not control_of(code).is_supported:
            return None
        if (bound := _parameters(function, args, kwargs)) is None:
            return None
        variant = tuple([id(type(x)) for x in bound.values()])
        bound.update(zip(code.co_freevars, function.__closure__ or (), strict=True))
        target = self._target(Start(code, function.__globals__, tuple(bound)), variant)
        return None if target is None or target.refusal else (target, list(bound.values()))

    def target_for_loop(
        self, code: CodeType, namespace: dict[str, Any], at: Position
    ) -> tuple[Target, list[Any]] | None:
        filled = {k: x for k, x in enumerate(at.stack) if x is not NULL}
        nulls = tuple(k for k in range(len(at.stack)) if k not in filled)
        given: dict[Any, Any] = dict(sorted(at.locals.items())) | filled
        start = Start(code, namespace, tuple(given), at.index, nulls)
        target = self._target(start, (start.names, nulls))
        return None if target is None or target.refusal else (target, list(given.values()))

    @calls_unseen("run")
    def run_loop(self, target: Target, values: list[Any]) -> Left | None:
        outcome = self.run(target, values) if self.is_ready(target, values) else None
        return outcome if type(outcome) is Left else None
