"""The *stretches* of a generator: runs of statements with no `yield`, each copied into a function.

A generator's frame cannot stop at a loop and be rebuilt, as a function's can. But it can call one:

    for block in blocks:                    for block in blocks:
        for x in block:                         if stretch := hook.call(*cells):
            level = 0.9 * level + x                 level, exit = stretch(block, level)
        yield level                             else:
                                                    for x in block: ...
                                                yield level

A stretch is entered and left only between statements, so the stack stays in the generator.
"""

from __future__ import annotations

import dataclasses
import dis
import inspect
from collections.abc import Mapping, Sequence
from types import CodeType
from typing import Any

from tracejit.frontend.bytecode import cfg, stack
from tracejit.frontend.bytecode.hooks import DECLINED, Hook, Origin, connect
from tracejit.frontend.bytecode.instructions import Opcode, next_indices, stack_effect
from tracejit.frontend.bytecode.native import CHECKED_LOAD, Handler, Native, assemble
from tracejit.frontend.bytecode.translate import LOOP_ENDING, PREPARE_CALL, listing
from tracejit.frontend.bytecode.writer import Writer

_NEED_THE_FRAME = frozenset(
    {Opcode.YIELD, Opcode.RETURN, Opcode.UNSUPPORTED, Opcode.DELETE_LOCAL, Opcode.MAKE_CELL}
)
_ON_SLOTS = frozenset(dis.opname[number] for number in (*dis.haslocal, *dis.hasfree))
_FUNCTION_FLAGS = inspect.CO_OPTIMIZED | inspect.CO_NEWLOCALS
#: What a stretch returns for a variable that it has not assigned this time.
_UNCHANGED = DECLINED
#: A stretch with fewer operators than this is not worth a call.
_FEWEST_OPERATORS = 2


@dataclasses.dataclass(frozen=True)
class Stretch:
    """Its places are indices in the generator's listing."""

    start: int
    inside: frozenset[int]
    exits: tuple[int, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    cells: tuple[str, ...]


def has_arithmetic(code: CodeType) -> bool:
    """A quick test of whether `find` is worth calling."""
    return code.co_code[::2].count(dis.opmap["BINARY_OP"]) >= _FEWEST_OPERATORS


def find(code: CodeType) -> list[Stretch]:
    """The longest stretches of a generator or coroutine."""
    decoded, graph = listing(code), cfg.analyse(code)
    # `super()` and `warnings.warn` look at the frame, or count those above it.
    if graph.inspects_frame or not graph.reducible or {"super", "warn"} & set(code.co_names):
        return []
    is_function = code.co_flags & inspect.CO_OPTIMIZED  # A notebook's cell may `await` too.
    if not is_function or any(name.endswith(".inner") for name in decoded.slots):
        return []
    finder, found, covered = _Finder(code), [], set[int]()
    for index in sorted(finder.shapes):
        if index not in covered and finder.may_start(index) and (x := finder.stretch(index)):
            found.append(x)
            covered |= x.inside
    return found


class _Finder:
    def __init__(self, code: CodeType) -> None:
        self._decoded, self._graph = listing(code), cfg.analyse(code)
        self.shapes, self._instructions = stack.shapes(code), self._decoded.instructions
        self._in_loops, self._yielding_loops = {}, set()
        for header in (x for x in self._graph.blocks if x.is_loop_header):
            inside = {k for block in header.loop for k in range(block.start, block.stop)}
            self._in_loops[header.start] = inside
            if any(self._instructions[k].opcode is Opcode.YIELD for k in inside):
                self._yielding_loops.add(header.start)

    def may_start(self, index: int) -> bool:
        """Whether a line starts here, with only what `for` and `with` leave on the stack."""
        at, origins = self._instructions[index], self._decoded.origins
        if index < self._decoded.body or self._instructions[index - 1].line == at.line:
            return False
        handler = origins[index][0].handler
        kept = handler.depth if handler and at.handler is not None else 0
        return all(slot is stack.Slot.ITERATOR for slot in self.shapes[index][kept:])

    def stretch(self, start: int) -> Stretch | None:
        inside, exits, work = set[int](), set[int](), [start]
        while work:
            if (index := work.pop()) not in inside and index not in exits:
                if statement := self._statement(index, start):
                    inside |= statement[0]
                    work += statement[1]
                else:
                    exits.add(index)
        operators = sum(self._decoded.origins[k][-1].name == "BINARY_OP" for k in inside)
        if operators < _FEWEST_OPERATORS or not 0 < len(exits) < 256:
            return None
        stores = {
            k: x.arg for k in inside if (x := self._instructions[k]).opcode is Opcode.STORE_LOCAL
        }
        handler = self._instructions[start].handler
        # An exception leaves the generator's variables as they were.
        if handler is not None and not self._graph.live(handler).isdisjoint(stores.values()):
            return None
        # Even a dead variable may keep a file open. A loop's own temporaries are not trusted to.
        looped = {k for header, loop in self._in_loops.items() if header in inside for k in loop}
        wanted = {name for k, name in stores.items() if k not in looped}
        wanted.update(*map(self._graph.live, exits))
        cells, slots = self._decoded.cells, self._decoded.slots
        inputs, outputs = self._read_first(start, inside), wanted.intersection(stores.values())
        return Stretch(
            start,
            frozenset(inside),
            tuple(sorted(exits)),
            tuple(name for name in slots if name in inputs and name not in cells),
            tuple(name for name in slots if name in outputs),
            tuple(name for name in slots if name in cells),
        )

    def _statement(self, first: int, start: int) -> tuple[set[int], list[int]] | None:
        """The instructions until the stack is again as at `start`, and the places where it is."""
        base, origins = len(self.shapes[start]), self._decoded.origins
        inside, ends, work = {first}, [], [first]
        while work:
            index = work.pop()
            at = self._instructions[index]
            if at.opcode in _NEED_THE_FRAME:
                return None
            reach = at.arg if at.opcode in (Opcode.COPY, Opcode.SWAP) else stack_effect(at)[0]
            reach = max(reach, at.opcode is Opcode.FOR_ITER)
            targets = next_indices(at, index)
            if (
                at.handler != self._instructions[start].handler
                or len(self.shapes[index]) - reach < base
                or (index != start and index in self._yielding_loops)
                or min(targets, default=start) < start
                or (at.opcode is Opcode.SAVE_LOCAL and at.arg in self._decoded.cells)
            ):
                return None
            for target in targets:
                if len(self.shapes[target]) == base and origins[target] is not origins[target - 1]:
                    ends.append(target)
                elif target not in inside:
                    inside.add(target)
                    work.append(target)
        return inside, ends

    def _read_first(self, start: int, inside: set[int]) -> set[str]:
        """The variables that some path from `start` reads before it assigns them."""
        found, assigned_at, work = set(), {start: frozenset[str]()}, [start]
        while work:
            index = work.pop()
            at, assigned = self._instructions[index], assigned_at[index]
            if at.opcode is Opcode.LOAD_LOCAL and at.arg not in assigned:
                found.add(at.arg)
            elif at.opcode is Opcode.STORE_LOCAL:
                # A comprehension ends by putting back whatever its variable hid.
                is_restored = self.shapes[index][-1].may_be_null
                assigned = assigned - {at.arg} if is_restored else assigned | {at.arg}
            for target in next_indices(at, index):
                known = assigned_at.get(target)
                if target in inside and (known is None or not known <= assigned):
                    assigned_at[target] = assigned if known is None else known & assigned
                    work.append(target)
        return found


def function_code(code: CodeType, stretch: Stretch) -> CodeType:
    """A function of the inputs, over the cells. It returns the outputs and its exit's number."""
    w, decoded = Writer(code), listing(code)
    own = [name for name in decoded.slots if name not in decoded.cells]
    names = (*stretch.inputs, *(name for name in own if name not in stretch.inputs))
    slot_of = {name: slot for slot, name in enumerate((*names, *stretch.cells))}
    if stretch.cells:
        w.emit("COPY_FREE_VARS", len(stretch.cells))
    w.emit("RESUME")
    for name in stretch.outputs:
        if name not in stretch.inputs:
            w.constant(_UNCHANGED)
            w.emit("STORE_FAST", slot_of[name])
    _locate(w.natives, decoded.origins[stretch.start][0])

    kept = {native for index in stretch.inside for native in decoded.origins[index]}
    for ending in [x.target for x in kept if x.name == "FOR_ITER" and x.target]:
        first = decoded.natives.index(ending)
        kept.update(decoded.natives[first : first + len(LOOP_ENDING)])
    exits = {decoded.origins[index][0]: number for number, index in enumerate(stretch.exits)}
    copies: dict[Native, Native] = {}
    for native in decoded.natives:
        first = len(w.natives)
        if native in kept:
            arg = slot_of[decoded.slots[native.arg]] if native.name in _ON_SLOTS else native.arg
            w.natives.append(dataclasses.replace(native, arg=arg, handler=None))
        elif native in exits:
            for name in stretch.outputs:
                w.emit("LOAD_FAST", slot_of[name])
            w.constant(exits[native])
            w.emit("BUILD_TUPLE", len(stretch.outputs) + 1)
            w.emit("RETURN_VALUE")
            _locate(w.natives[first:], w.natives[first - 1])
        if len(w.natives) > first:
            copies[native] = w.natives[first]
    for native in w.natives:
        native.target = native.target and copies[native.target]
    return assemble(
        w.natives,
        code,
        co_consts=tuple(w.constants),
        co_argcount=len(stretch.inputs),
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_nlocals=len(names),
        co_varnames=names,
        co_cellvars=(),
        co_freevars=stretch.cells,
        co_flags=_FUNCTION_FLAGS,
        co_stacksize=code.co_stacksize + len(stretch.outputs) + 1,
    )


def hooked_copy(
    code: CodeType, constants: Sequence[Any], hooks: Mapping[Stretch, Hook]
) -> CodeType:
    """A copy of the generator that offers each stretch to its hook."""
    w, decoded = Writer(code), listing(code)
    w.constants[:] = constants
    copies = {native: dataclasses.replace(native) for native in decoded.natives}
    offers = {}
    for stretch, hook in hooks.items():
        first, w.natives = decoded.origins[stretch.start][0], []
        _offer(w, stretch, hook)
        offers[first] = w.natives
    natives = []
    for native, copy in copies.items():
        natives += [*offers.get(native, ()), copy]
        if native.target in offers:
            copy.target = offers[native.target][0]
    for native in natives:
        native.target = native.target and copies.get(native.target, native.target)
        if handler := native.handler:
            target = copies.get(handler.target, handler.target)
            native.handler = dataclasses.replace(handler, target=target)
    return connect(
        assemble(
            natives,
            code,
            co_consts=(*w.constants, Origin(code)),
            co_names=(*code.co_names, "call"),
            co_stacksize=code.co_stacksize + len(decoded.slots) + 5,
        )
    )


def _offer(w: Writer, stretch: Stretch, hook: Hook) -> None:
    origins, slots = w.decoded.origins, w.decoded.slots
    plain, depth = origins[stretch.start][0], len(stack.shapes(w.code)[stretch.start])
    declined, failed = Native("POP_TOP"), Native("NOP")
    w.emit("JUMP_FORWARD").target = plain  # The hook's switch.
    w.constant(hook)
    w.load_attribute(len(w.code.co_names))
    w.encode(PREPARE_CALL)
    for name in stretch.cells:
        w.load_cell(slots.index(name))
    w.encode([(Opcode.CALL, (len(stretch.cells), ())), (Opcode.COPY, 1)])
    w.branch("FALSE").target = declined
    w.encode(PREPARE_CALL)
    for name in stretch.inputs:  # If one is unbound, the plain statements may not mind.
        w.emit(CHECKED_LOAD, slots.index(name)).handler = Handler(declined, depth, False)
    first = len(w.natives)
    w.encode([(Opcode.CALL, (len(stretch.inputs), ()))])
    for native in w.natives[first:]:
        native.handler = Handler(failed, depth, False)

    w.emit("UNPACK_SEQUENCE", len(stretch.outputs) + 1)
    for name in stretch.outputs:
        w.emit("COPY", 1)
        w.constant(_UNCHANGED)
        w.emit("IS_OP")
        unchanged = w.branch("TRUE")
        w.emit("STORE_FAST", slots.index(name))
        onward = w.emit("JUMP_FORWARD")
        unchanged.target = w.emit("POP_TOP")
        onward.target = w.emit("NOP")
    for number, index in enumerate(stretch.exits):
        other = None
        if index != stretch.exits[-1]:
            w.emit("COPY", 1)
            w.constant(number)
            w.emit("IS_OP")  # Small integers are unique.
            other = w.branch("FALSE")
        w.emit("POP_TOP")
        w.jump("JUMP_FORWARD", index)
        if other:
            other.target = w.emit("NOP")

    w.natives.append(failed)
    w.apply(_without_the_call, 1)
    w.emit("RERAISE")
    w.natives.append(declined)
    _locate(w.natives, plain)
    for native in w.natives:
        native.handler = native.handler or plain.handler


def _locate(natives: Sequence[Native], like: Native) -> None:
    for native in natives:
        native.location = like.location


def _without_the_call(error: BaseException) -> BaseException:
    """The stretch's frame stands for the generator's in a traceback."""
    traceback = error.__traceback__
    return error.with_traceback((traceback and traceback.tb_next) or traceback)
