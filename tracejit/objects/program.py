"""Compiling a function or a loop, in rounds, until the predictions that it rests on are stable."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from types import CodeType
from typing import Any

from tracejit.backend import machine
from tracejit.backend.builder import Function
from tracejit.frontend.bytecode import cfg
from tracejit.objects import composites  # noqa: F401 It registers them.
from tracejit.objects.core import links, merging
from tracejit.objects.core.path import Step
from tracejit.objects.core.unit import Restart, Routine, Unit
from tracejit.objects.graph import Graph
from tracejit.objects.model.shapes import Knowledge, Site
from tracejit.objects.model.values import NULL
from tracejit.objects.native import access, layout, leaving, library
from tracejit.objects.native.access import Callback, Context, Memory
from tracejit.objects.operations import mappings, routines
from tracejit.reasons import Reason, Unsupported

_MOST_ROUNDS = 24


@dataclass(frozen=True, eq=False)
class Start:
    """Where compiled code is entered: at the top of a function, or at the header of one loop."""

    code: CodeType
    globals: dict[str, Any]
    #: The variables that it is given, and then the places of the stack that are not NULL.
    names: tuple[Hashable, ...]
    header: int | None = None
    nulls: tuple[int, ...] = ()


@dataclass(eq=False)
class Draft:
    """A program as text, which has yet to be judged and given to LLVM."""

    unit: Unit
    record: list[Step]

    def load(self, callbacks: dict[Callback, Any], cache: bool) -> tuple[Callable[..., Any], bool]:
        """The program, and whether it was on disk. It takes its room on the stack, and its values.

        It returns `FINE` without having run if its links need refreshing.
        """
        unit = self.unit
        library.load(cache)
        for which, function in (callbacks | {Callback.LINKS: unit.links.allocate()}).items():
            unit.pool[which] = function
        loaded = machine.load(unit.module, cache=cache)
        for fn in unit.module.functions.values():
            fn.discard()
        return machine.python_function(loaded, "entry", tuple(unit.pool)), loaded.from_disk


def sample(knowledge: Knowledge, start: Start, values: Iterable[Any]) -> None:
    for name, value in zip(start.names, values, strict=True):
        knowledge.sample(knowledge.shape(start).part(name), [value])


def draft(
    knowledge: Knowledge,
    start: Start,
    is_users: Callable[[str], bool],
    spend: Callable[[int], None],
    judge: Callable[[list[Step], bool], None],
) -> Draft:
    """Raises `Unsupported` if there can be no program.

    `spend` is called for each step, with the size of the code. `judge` is given each round's
    record, and whether that is the last. Both may raise to give up.
    """
    opaque: set[Site] = set()
    for _ in range(_MOST_ROUNDS):
        knowledge.round, knowledge.has_changed = knowledge.round + 1, False
        unit = Unit(knowledge, opaque, is_users, spend)
        try:
            record = _round(unit, start)
            judge(record, not knowledge.has_changed and not unit.escaped)
        except Restart:
            continue
        except Unsupported:
            if unit.escaped <= opaque:
                raise
        except (links.Unlinkable, merging.Unmergeable):
            raise Unsupported(Reason.CONSTRUCT, "a namespace or a variable of this kind") from None
        if not knowledge.has_changed and not unit.escaped:
            return Draft(unit, record)
        # What has escaped for want of a prediction may not do so once there is one.
        opaque = opaque if knowledge.has_changed else opaque | unit.escaped
    raise Unsupported(Reason.UNSTABLE_LOOP)


def _round(unit: Unit, start: Start) -> list[Step]:
    parameters: dict[Hashable, Any] = dict.fromkeys(start.names) | dict.fromkeys(start.nulls, NULL)
    root = Routine(
        "root", start.code, start.globals, parameters, unit.knowledge.shape(start), is_root=True
    )
    if start.header is not None:
        blocks = cfg.analyse(start.code).block_at[start.header].loop
        root.header, root.region = start.header, {k for x in blocks for k in range(x.start, x.stop)}
    record = Graph(unit, root).compile()
    while unit.waiting:
        record += Graph(unit, unit.waiting.popleft()).compile()
    _write_is_namespace(unit)
    _write_entry(
        unit.module.function("entry", "ptr", ["ptr", "ptr", "i64"], public=True), len(start.names)
    )
    return record


def _write_is_namespace(unit: Unit) -> None:
    if unit.module.declarations.pop(mappings.IS_NAMESPACE, None):
        fn = unit.module.function(mappings.IS_NAMESPACE, "i1", ["ptr", "ptr"])
        (pool, table), found = fn.parameters, fn.const("i1", 0)
        fn.attributes.append("alwaysinline")
        for namespace in unit.namespaces.values():
            found |= fn.icmp(
                "eq", table, access.read(pool, 8 * unit.position(namespace), "ptr", Memory.CONTEXT)
            )
        fn.ret(found)


def _write_entry(fn: Function, count: int) -> None:
    constants, args, _ = fn.parameters
    room, *values = (fn.load(fn.offset(args, k, "ptr"), "ptr") for k in range(count + 1))
    context, pool = fn.alloca("i8", count=Context.SIZE), access.at(constants, layout.TUPLE_ITEMS)
    table = fn.call(
        "PyLong_AsVoidPtr", "ptr", access.read(pool, 8 * Callback.LINKS, "ptr", Memory.HEAD)
    )
    for offset, value in {
        Context.TICKS: fn.const("i64", leaving.TICKS_PER_POLL),
        Context.STACK_LIMIT: fn.offset(context, -fn.call("py_int_value", "i64", room)),
        Context.FRAMES_LEFT: fn.offset(
            fn.call("PyThreadState_Get", "ptr"), layout.frames_left_offset() or 0
        ),
        Context.POOL: pool,
        Context.LINKS: table,
    }.items():
        access.write(context, offset, value, Memory.CONTEXT)
    with fn.when(fn.icmp("eq", fn.call("py_links_hold", "i32", context), 0)):
        fn.ret(access.incref(fn.symbol(leaving.FINE)))
    pair = fn.call("root", routines.RETURNS, context, *values)
    address = access.read(pool, 8 * Callback.TICKS, "ptr", Memory.HEAD)
    total = fn.call("PyLong_AsVoidPtr", "ptr", address)
    left = access.read(context, Context.TICKS, "i64", Memory.CONTEXT)
    fn.store(fn.load(total, "i64") + leaving.TICKS_PER_POLL - left, total)
    fn.ret(fn.value(f"extractvalue {pair}, 1", "ptr"))
