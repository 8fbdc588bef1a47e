"""One round of compiling: a module of native functions, with its constants, links and exits."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import TYPE_CHECKING, Any

from tracejit.backend.builder import Function, Module, Reg
from tracejit.objects.core.links import Links
from tracejit.objects.model.kinds import Kind
from tracejit.objects.model.shapes import Knowledge, Shape, Site
from tracejit.objects.native import access
from tracejit.objects.native.access import Callback, Context, Memory
from tracejit.objects.native.library import TaggedModule

if TYPE_CHECKING:
    from tracejit.objects.core.exits import Cause, Checkpoint, Exit


class Restart(Exception):
    """The rest of this round would be wasted, in the light of what it has just learnt."""


class Writer(Function):
    """A native function whose blocks are written in pieces, any of which may be thrown away."""

    def __init__(self, module: Module, name: str, returns: str, parameters: Sequence[str]) -> None:
        super().__init__(module, name, returns, ["ptr", *parameters], public=False)
        module.functions[name] = self
        self.context = self.parameters[0]
        self.pool = access.read(self.context, Context.POOL, "ptr", Memory.CONTEXT)
        self._entry, self._lines = self._lines[1:], ["start:"]
        self._buffer: list[Reg] = []

    def piece(self, label: str) -> list[str]:
        """Start writing to new lines, which begin a block."""
        self._lines, self.is_open = [], False
        self.begin(label)
        return self._lines

    def resume(self, lines: list[str], block: str) -> None:
        """Go on writing to a piece, at the end of its open block."""
        self._lines, self.block, self.is_open = lines, block, True

    def phi_register(self, elem: str) -> Reg:
        self._count += 1
        return Reg(self, f"%v{self._count}", elem)

    def buffer(self, position: int) -> Reg:
        """A word of the one buffer that exits and calls pass their operands in."""
        while len(self._buffer) <= position:
            self._buffer.append(Reg(self, f"%s{len(self._buffer)}", "ptr"))
        return self._buffer[position]

    def assemble(self, pieces: Sequence[list[str]]) -> None:
        self._lines = [line for lines in pieces for line in lines]
        self._entry.append(f"%s = alloca [{len(self._buffer) + 4} x i64], align 16")
        self._entry += [
            f"{x.name} = getelementptr i64, ptr %s, i64 {x.name[2:]}" for x in self._buffer
        ]


@dataclass(eq=False)
class Routine:
    """A function that is compiled once, and not inlined, for arguments of certain kinds."""

    name: str
    code: CodeType
    globals: dict[str, Any]
    #: For each variable that it starts with: a constant, an unboxed kind, or None for an object.
    parameters: dict[Hashable, Any]
    #: The shapes of its parameters are parts of this, and so is that of its "result".
    shape: Shape
    #: The kind of number that it returns unboxed, if any.
    result: Kind | None = None
    #: How many loops are around its first call. Recursion counts as two.
    depth: int = 0
    #: Whether Python calls it.
    is_root: bool = False
    #: If it is only one loop of its function: that loop's header, and all its instructions.
    header: int | None = None
    region: set[int] | None = None


class Unit:
    def __init__(
        self,
        knowledge: Knowledge,
        opaque: set[Site],
        is_users: Callable[[str], bool],
        spend: Callable[[int], None],
    ) -> None:
        self.knowledge, self.is_users, self.spend = knowledge, is_users, spend
        #: The sites whose generators and iterators have to be real.
        self.opaque = opaque
        #: Those that this round has found to be so.
        self.escaped: set[Site] = set()
        #: Whether some generator yields under a `try` or a `with`, which run if it is dropped.
        self.has_cleanups = False
        #: For each `raise` that is caught, each frame's code, globals and instruction.
        self.tracebacks: dict[Site, list[tuple[Any, ...]]] = {}
        self.module, self.links = TaggedModule(), Links()
        self.pool: list[Any] = [None] * len(Callback)
        self._positions: dict[int, int] = {}
        self.exits: list[Exit] = []
        self.causes: list[Cause] = []
        self.routines: dict[tuple[Any, ...], Routine] = {}
        self.waiting: collections.deque[Routine] = collections.deque()
        #: The dicts whose entries the links point into.
        self.namespaces: dict[int, dict[str, Any]] = {}
        #: Where each function has been inlined, by the id of its code.
        self.inlined: dict[int, set[Site]] = collections.defaultdict(set)
        #: The keys of the globals and cells whose values have been sampled.
        self.sampled: set[Hashable] = set()
        #: The checkpoint before anything has been done.
        self.first_point: Checkpoint | None = None

    def constant(self, fn: Writer, value: object) -> Reg:
        """The address of an object, which the program keeps alive."""
        if (symbol := _SYMBOLS.get(id(value))) is not None:
            return fn.symbol(symbol)
        return access.read(fn.pool, 8 * self.position(value), "ptr", Memory.CONTEXT)

    def position(self, value: object) -> int:
        if id(value) not in self._positions:
            self._positions[id(value)] = len(self.pool)
            self.pool.append(value)
        return self._positions[id(value)]


_SYMBOLS = {id(x): f"python.{x}" for x in (None, True, False)} | {
    id(cls): f"Py{name}_Type"
    for cls, name in {float: "Float", int: "Long", list: "List", tuple: "Tuple"}.items()
}
