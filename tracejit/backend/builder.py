"""Write LLVM IR as text.

`llvmlite.ir` builds an object per instruction and has no masked or opaque-pointer
conveniences; appending strings is several times quicker, and LLVM parses text anyway.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Iterator, Sequence

from tracejit.backend.registers import FLOATS, Reg, bits_of, literal, type_text

__all__ = ["FLOATS", "TIGHT", "Function", "Module", "Reg", "bits_of", "type_text"]

#: The comment that starts a unit which needs only tidying.
TIGHT = "; tight\n"
_INTEGERS = frozenset({"i8", "i16", "i32", "i64"})
_MAX_PATHS = 256
_GLOBAL = re.compile(r'@"?([^"(, ]+)')


class Module:
    """Functions, data and the external symbols that they name."""

    def __init__(self, features: frozenset[str] = frozenset()) -> None:
        #: The CPU features that the code may use, in LLVM's spelling ("avx512f").
        self.features = features
        #: Whether the user allows their arithmetic to be contracted and reassociated.
        self.fastmath = False
        #: Whether LLVM's optimiser has little to gain in the unit of its public functions.
        self.is_tight = False
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}
        #: The functions that are compiled apart from their callers.
        self._apart: list[Function] = []

    def function(
        self, name: str, returns: str, parameters: Sequence[str], *, public: bool = False
    ) -> Function:
        self.functions[name] = fn = Function(self, name, returns, parameters, public)
        return fn

    def share(self, fn: Function, *, is_apart: bool) -> str:
        """Rename a finished function after its code, so that equal ones become one. Returns that.

        With `is_apart` it gets a unit of its own.
        """
        stem = fn.name
        fn.name = f"{stem}.{hashlib.sha256(str(fn).encode()).hexdigest()[:24]}"
        if self.functions.setdefault(fn.name, self.functions.pop(stem)) is fn and is_apart:
            self._apart.append(fn)
            fn.is_internal = False
        return fn.name

    def units(self) -> list[str]:
        """The module as texts that can be compiled separately, and then linked together."""
        public = [fn for fn in self.functions.values() if fn.public]
        first = TIGHT * self.is_tight + (self._unit(public) if self._apart else str(self))
        return [first, *(self._unit([fn]) for fn in self._apart)]

    def _unit(self, roots: list[Function]) -> str:
        """These functions, and only what they need, so that the text is the same in any module."""
        texts = {fn.name: str(fn) for fn in roots}
        pending = list(texts.values())
        while pending:
            for name in dict.fromkeys(_GLOBAL.findall(pending.pop())):
                if name in texts:
                    continue
                if (fn := self.functions.get(name)) is None:
                    texts[name] = self.declarations[name]
                elif fn.is_internal:
                    pending.append(texts.setdefault(name, str(fn)))
                else:
                    texts[name] = f"declare {fn.signature} nounwind"
        return "\n".join(texts.values())

    @property
    def externals(self) -> list[str]:
        """The symbols that the loader must supply."""
        return sorted(n for n in self.declarations if not n.startswith("llvm."))

    @property
    def size(self) -> int:
        """The number of instructions."""
        return sum(fn.size for fn in self.functions.values())

    def __str__(self) -> str:
        parts = [*self.declarations.values(), *self.functions.values()]
        return "\n".join(map(str, parts))


class Function:
    """A function under construction. Instructions go to the end of its last block."""

    def __init__(
        self, module: Module, name: str, returns: str, parameters: Sequence[str], public: bool
    ) -> None:
        self.module, self.name, self.returns, self.public = module, name, returns, public
        self.parameters = [Reg(self, f"%a{i}", t) for i, t in enumerate(parameters)]
        self.attributes = ["nounwind", '"min-legal-vector-width"="512"']
        #: Whether only its own unit can name it.
        self.is_internal = not public
        self.block = "start"
        #: Fast-math flags for the `+`, `-` and `*` being written, each after a space.
        self.fastmath_flags = ""
        #: False after a terminator, until the next block begins.
        self.is_open = True
        self._entry: list[str] = []
        self._lines = ["start:"]
        self._count = 0
        self._scratch: dict[int, Reg] = {}

    @property
    def signature(self) -> str:
        return f'{self.returns} @"{self.name}"({", ".join(map(str, self.parameters))})'

    @property
    def size(self) -> int:
        return len(self._lines)

    def __str__(self) -> str:
        head = f"define {'internal ' * self.is_internal}{self.signature}"
        opening = [f"{head} {' '.join(self.attributes)} {{", "entry:", *self._entry]
        return "\n".join([*opening, "br label %start", *self._lines, "}"])

    def discard(self) -> None:
        """Free the text, which any register that is still in use would keep alive."""
        self._lines, self._entry = [], []

    # Values

    def emit(self, text: str) -> None:
        self._lines.append(text)

    def value(self, text: str, elem: str, lanes: int = 1) -> Reg:
        """Emit an instruction that has a result."""
        self._count += 1
        self._lines.append(f"%v{self._count} = {text}")
        return Reg(self, f"%v{self._count}", elem, lanes)

    def const(self, elem: str, value: float, lanes: int = 1) -> Reg:
        text = literal(elem, value)
        reg = Reg(self, text if lanes == 1 else f"splat ({elem} {text})", elem, lanes)
        reg.constant = value
        return reg

    def vector(self, elem: str, values: Sequence[float]) -> Reg:
        items = ", ".join(f"{elem} {literal(elem, value)}" for value in values)
        return Reg(self, f"<{items}>", elem, len(values))

    def symbol(self, name: str) -> Reg:
        """The address of a function of this module, or of something external."""
        if name not in self.module.functions:
            self.module.declarations.setdefault(name, f'@"{name}" = external global i8')
        return Reg(self, f'@"{name}"', "ptr")

    def binary(self, op: str, left: Reg, right: Reg | float) -> Reg:
        right = left.like(right)
        result = self.value(f"{op} {left}, {right.name}", left.elem, left.lanes)
        return self._derived(result, left, right)

    def _derived(self, result: Reg, *operands: Reg) -> Reg:
        """Count the paths to an integer, and hide it from LLVM once they are many.

        LLVM propagates ranges along every path, and each `j = (j + j // 2) // 2` doubles those.
        """
        if result.elem in _INTEGERS:
            result.paths = sum(x.paths for x in operands if x.constant is None) or 1
        return self.opaque(result) if result.paths > _MAX_PATHS else result

    def opaque(self, value: Reg) -> Reg:
        """The same bits, of which LLVM knows nothing. This costs no instruction."""
        words, rest = divmod(value.lanes * bits_of(value.elem), 32)
        if value.lanes == 1:
            text = f'call {value.elem} asm "", "=r,0"({value}) nounwind willreturn memory(none)'
            return self.value(text, value.elem)
        if rest:
            return value
        floats = self.value(f"bitcast {value} to {type_text('float', words)}", "float", words)
        return self.value(f"bitcast {self.fence(floats)} to {value.type}", value.elem, value.lanes)

    def icmp(self, predicate: str, left: Reg, right: Reg | int) -> Reg:
        text = f"icmp {predicate} {left}, {left.like(right).name}"
        return self.value(text, "i1", left.lanes)

    def fcmp(self, predicate: str, left: Reg, right: Reg | float) -> Reg:
        """Compare without raising a flag. A plain vector `fcmp olt` raises "invalid" on NaN."""
        right, lanes, features = left.like(right), left.lanes, self.module.features
        if lanes <= (64 if "avx512f" in features else 32 if "avx2" in features else 16):
            return self.constrained("fcmp", "i1", left, right, mode=predicate)
        # LLVM aborts or hangs on a constrained mask with more lanes than a register has bytes.
        half = (lanes + 1) // 2
        low, high = (
            self.fcmp(predicate, self.shuffle(left, None, picks), self.shuffle(right, None, picks))
            for picks in (range(half), range(lanes - half, lanes))
        )
        return self.shuffle(low, high, [*range(half), *range(3 * half - lanes, 2 * half)])

    def constrained(self, op: str, elem: str, *args: Reg, mode: str | None = None) -> Reg:
        """A comparison or conversion that LLVM may drop, but that raises no extra flag."""
        first = args[0]
        result = Reg(self, "", elem, first.lanes)
        overloads = first.suffix if op == "fcmp" else f"{result.suffix}.{first.suffix}"
        name = f"llvm.experimental.constrained.{op}.{overloads}"
        modes = [f'metadata !"{text}"' for text in (mode, "fpexcept.maytrap") if text]
        types = ", ".join([arg.type for arg in args] + ["metadata"] * len(modes))
        self.module.declarations[name] = f"declare {result.type} @{name}({types})"
        operands = ", ".join([*map(str, args), *modes])
        return self.value(f"call {result.type} @{name}({operands}) strictfp", elem, first.lanes)

    def select(self, condition: Reg, yes: Reg | float, no: Reg | float) -> Reg:
        model = yes if isinstance(yes, Reg) else no
        assert isinstance(model, Reg)
        text = f"select {condition}, {model.like(yes)}, {model.like(no)}"
        if model.lanes == 1:  # Without this, LLVM may make a branch of the select.
            text += ", !unpredictable !{}"
        result = self.value(text, model.elem, model.lanes)
        return self._derived(result, model.like(yes), model.like(no))

    def fence(self, value: Reg) -> Reg:
        """Hide from LLVM where a float came from. The fence costs no instruction.

        LLVM ignores floating-point flags. It would rewrite `1 / select(c, 1, x)` as `select(c, 1, 1
        / x)`, and divide by the very zero that was being avoided.
        """
        if value.elem not in ("float", "double") or value.constant is not None:
            return value
        return self.intrinsic("arithmetic.fence", value)

    def convert(self, op: str, value: Reg, elem: str) -> Reg:
        """Apply `zext`, `fptrunc`, `bitcast` or their like to each lane."""
        if elem == value.elem:
            return value
        text = f"{op} {value} to {type_text(elem, value.lanes)}"
        return self._derived(self.value(text, elem, value.lanes), value)

    def splat(self, value: Reg, lanes: int) -> Reg:
        if value.lanes == lanes:
            return value
        if value.constant is not None:
            return self.const(value.elem, value.constant, lanes)
        text = f"insertelement {type_text(value.elem, lanes)} poison, {value}, i32 0"
        return self.shuffle(self.value(text, value.elem, lanes), None, [0] * lanes)

    def shuffle(self, first: Reg, second: Reg | None, picks: Sequence[int]) -> Reg:
        other = second or f"{first.type} poison"
        text = f"shufflevector {first}, {other}, {self.vector('i32', picks)}"
        result = self.value(text, first.elem, len(picks))
        # LLVM would do the arithmetic first and shuffle after, raising the dropped lanes' flags.
        drops_lanes = 1 < len(set(picks)) < first.lanes * (2 if second else 1)
        return self.fence(result) if drops_lanes else result

    def lane(self, vector: Reg, index: int) -> Reg:
        if vector.lanes == 1:
            return vector
        return self.value(f"extractelement {vector}, i32 {index}", vector.elem)

    def any(self, mask: Reg) -> Reg:
        if mask.lanes == 1:
            return mask
        packed = f"i{mask.lanes}"
        return self.icmp("ne", self.value(f"bitcast {mask} to {packed}", packed), 0)

    def call(self, callee: str | Reg, returns: str, *args: Reg, lanes: int = 1) -> Reg:
        """Call a function by name, declaring it if need be, or by address."""
        result = type_text(returns, lanes)
        if isinstance(callee, str) and callee not in self.module.functions:
            types = ", ".join(arg.type for arg in args)
            self.module.declarations[callee] = f'declare {result} @"{callee}"({types})'
        target = f'@"{callee}"' if isinstance(callee, str) else callee.name
        text = f"call {result} {target}({', '.join(map(str, args))})"
        if returns != "void":
            return self.value(text, returns, lanes)
        self.emit(text)
        return Reg(self, "", "void")

    def intrinsic(self, name: str, first: Reg, *rest: Reg | float) -> Reg:
        """Call `llvm.<name>`, whose result has the type of its first operand."""
        args = (first, *map(first.like, rest))
        result = self.call(f"llvm.{name}.{first.suffix}", first.elem, *args, lanes=first.lanes)
        return self._derived(result, *args)

    # Memory

    def alloca(self, elem: str, lanes: int = 1, count: int = 1) -> Reg:
        """Stack space, reserved once however often this point is reached."""
        self._count += 1
        kind = type_text(elem, lanes)
        if count != 1:
            kind = f"[{count} x {kind}], align 64"
        self._entry.append(f"%v{self._count} = alloca {kind}")
        return Reg(self, f"%v{self._count}", "ptr")

    def scratch(self, size: int) -> Reg:
        """Bytes of stack that the next request for as many will reuse."""
        if size not in self._scratch:
            self._scratch[size] = self.alloca("i8", count=size)
        return self._scratch[size]

    def variable(self, initial: Reg) -> Reg:
        """A stack slot that holds the literal `initial` when the function starts."""
        slot = self.alloca(initial.elem, initial.lanes)
        self._entry.append(f"store {initial}, {slot}")
        return slot

    def offset(self, pointer: Reg, count: Reg | int, elem: str = "i8") -> Reg:
        index = count if isinstance(count, Reg) else self.const("i64", count)
        text = f"getelementptr {elem}, {pointer}, {index}"
        return self.value(text, "ptr", max(pointer.lanes, index.lanes))

    def load(self, pointer: Reg, elem: str, lanes: int = 1, tags: str = "", align: int = 0) -> Reg:
        align = align or max(1, bits_of(elem) // 8)
        text = f"load {type_text(elem, lanes)}, {pointer}, align {align}{tags}"
        return self.value(text, elem, lanes)

    def store(self, value: Reg, pointer: Reg, tags: str = "", align: int = 0) -> None:
        align = align or max(1, bits_of(value.elem) // 8)
        self.emit(f"store {value}, {pointer}, align {align}{tags}")

    # Control flow

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def begin(self, label: str) -> None:
        """Start a block. The one before falls through to it, unless it has ended."""
        self.jump(label)
        self._lines.append(f"{label}:")
        self.block, self.is_open = label, True

    def terminate(self, text: str) -> None:
        if self.is_open:
            self._lines.append(text)
        self.is_open = False

    def jump(self, label: str) -> None:
        self.terminate(f"br label %{label}")

    def branch(self, condition: Reg, yes: str, no: str, *, rare: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rare else ""
        self.terminate(f"br {condition}, label %{yes}, label %{no}{weights}")

    def ret(self, value: Reg | None = None) -> None:
        self.terminate(f"ret {value or 'void'}")

    def phi(self, *incoming: tuple[Reg, str]) -> Reg:
        model = incoming[0][0]
        edges = ", ".join(f"[{reg.name}, %{block}]" for reg, block in incoming)
        return self.value(f"phi {model.type} {edges}", model.elem, model.lanes)

    @contextlib.contextmanager
    def when(self, condition: Reg, *, rare: bool = False) -> Iterator[None]:
        yes, after = self.label(), self.label()
        self.branch(condition, yes, after, rare=rare)
        self.begin(yes)
        yield
        self.begin(after)

    @contextlib.contextmanager
    def count(self, start: Reg, stop: Reg, step: int = 1) -> Iterator[Reg]:
        """Loop as `range(start, stop, step)` does, for a positive step."""
        slot = self.alloca(start.elem)
        self.store(start, slot)
        head, body, after = self.label(), self.label(), self.label()
        self.begin(head)
        index = self.load(slot, start.elem)
        self.branch(self.icmp("slt", index, stop), body, after)
        self.begin(body)
        yield index
        if self.is_open:
            self.store(self.binary("add nsw", index, step), slot)
        self.jump(head)
        self.begin(after)
