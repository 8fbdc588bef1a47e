"""The functions and hot loops that have been offered to the object compiler."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterable, Sequence
from types import CodeType
from typing import Any

from tracejit.frontend import bytecode
from tracejit.frontend.bytecode import cfg
from tracejit.frontend.bytecode.instructions import NULL, Opcode
from tracejit.frontend.bytecode.resume import Position
from tracejit.objects.model.control import control_of
from tracejit.objects.model.shapes import Knowledge
from tracejit.objects.program import Start
from tracejit.reasons import Note, Reason
from tracejit.runtime.object_tier.target import Settings, Target

#: The most combinations of argument classes, or of bound variables, for one function or loop.
_MOST_TARGETS = 6
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _classes(values: Sequence[Any]) -> tuple[int, ...]:
    return tuple(map(id, map(type, values)))


def _hides_variables(start: Start, values: Iterable[Any]) -> bool:
    """Whether a callee may look in the frame, after an exit, for a variable that was dropped."""
    from tracejit.frontend.effects import callers
    from tracejit.frontend.model.symbolic import ConstObject

    code, graph = start.code, cfg.analyse(start.code)
    sight = callers.sight_of_the_rest(code, start.globals, map(ConstObject, values), True)
    if sight.names is None:
        return True
    if start.header is None:
        loaded = {x.arg for x in graph.instructions if x.opcode is Opcode.LOAD_LOCAL}
        dropped = set(code.co_varnames) - loaded - set(code.co_cellvars)
    else:
        first = graph.block_at[start.header]
        ends = [y for x in first.loop for y in x.successors if y not in first.loop and not y.raises]
        dropped = {x for x in first.assigned if any(x not in graph.live(y.start) for y in ends)}
    return not dropped.isdisjoint(sight.names)


class ObjectTier:
    """The targets of one jitted function, or all those of `auto`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._targets: dict[tuple[Hashable, ...], dict[Hashable, Target]] = {}
        #: What has been learnt for each combination of argument classes. Loops use the latest.
        self._knowledge = Knowledge()

    @property
    def targets(self) -> list[Target]:
        return [x for variants in list(self._targets.values()) for x in list(variants.values())]

    def _target(self, start: Start, variant: Hashable, values: Iterable[Any]) -> Target | None:
        variants = self._targets.setdefault((id(start.code), id(start.globals), start.header), {})
        if variant not in variants and len(variants) < _MOST_TARGETS:
            if start.header is None and variants:
                self._knowledge = Knowledge()
            new = Target(start, self._knowledge, self.settings)
            if _hides_variables(start, values):
                new.refusal = Note(Reason.HIDDEN_VARIABLES, where=new.where, is_fallback=True)
            variants.setdefault(variant, new)
        if (target := variants.get(variant)) is not None:
            self._knowledge = target.knowledge
        return target

    def has_program(self, code: CodeType, namespace: dict[str, Any], values: Sequence[Any]) -> bool:
        variants = self._targets.get((id(bytecode.original(code)), id(namespace), None), {})
        target = variants.get(_classes(values))
        return target is not None and target.compiled is not None

    def target_for_function(
        self, code: CodeType, namespace: dict[str, Any], values: Sequence[Any]
    ) -> Target | None:
        """`values` are the parameters, and then the free cells."""
        code = bytecode.original(code)
        if code.co_flags & _SUSPENDS or not control_of(code).is_supported:
            return None
        names = *code.co_varnames[: len(values) - len(code.co_freevars)], *code.co_freevars
        return self._target(Start(code, namespace, names), _classes(values), values)

    def target_for_loop(
        self, code: CodeType, namespace: dict[str, Any], at: Position
    ) -> tuple[Target, list[Any]] | None:
        # Variables that are never read again come and go, and would make for more programs.
        live = cfg.analyse(code).live(at.index)
        filled = {k: x for k, x in enumerate(at.stack) if x is not NULL}
        nulls = tuple(k for k in range(len(at.stack)) if k not in filled)
        given: dict[Any, Any] = {x: at.locals[x] for x in sorted(at.locals) if x in live}
        given |= filled
        start = Start(code, namespace, tuple(given), at.index, nulls)
        target = self._target(start, (start.names, nulls), at.locals.values())
        return None if target is None else (target, list(given.values()))
