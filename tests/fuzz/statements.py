"""Random statements: stores, branches, loops, closures and side effects."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator

from fuzz.expressions import REJECTIONS, Axis, Expressions, Shape

_INTEGER = ["({} + {})", "({} - {})"] * 3 + [
    "({} * 5 + {})", "({} ^ {})", "({} | {})", "({} & {})", "(({} >> 3) - {})", "(-{} + ~{})",
    "(({} << 2) + {})", "min({}, {})", "max({}, {})", "({} // 3 + {} % 8)", "abs({} - {})",
    "(({} & 255) * {})", "({} // ({} | 1))", "({} % ({} | 1))", "({} if n & 1 else {})",
]  # fmt: skip
_POSITIONS = ["rng.integers({})", "legacy.randint(0, {})", "rng.choice({})", "dice.randrange({})"]
_PYTHONS = ["random()", "uniform({0}, {1})", "randint(-y, n)", "choice([{0}, {1}])"]
_DRAWS = [
    "random()", "standard_normal()", "normal({0}, abs({1}))", "normal(scale={1})", "choice({2})",
    "uniform({0}, {1})", "exponential(abs({0}))", "poisson(abs({0}))", "choice([{0}, {1}, 2])",
    "binomial(n, 1 / (1 + abs({0})))", "gamma(abs({0}))", "choice(3, p=[0.25, 0.0, 0.75])",
]  # fmt: skip


class Statements(Expressions):
    def __init__(self, rng: random.Random, examples: dict) -> None:
        super().__init__(rng, examples)
        self.lines: list[str] = []
        self.may_draw = False
        self._indent, self._names = 1, 0

    def fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def write(self, text: str) -> None:
        self.lines.append("    " * self._indent + text)

    def run(self, text: str) -> None:
        name = text.split()[0]
        is_variable = name in self.arrays or name in self.scalars
        was_inexact = is_variable and self._indent > 1 and self.kind(name) in "fc"
        exec(text, self.examples)
        self.write(text)
        if (was_inexact and self.kind(name) not in "fc") or self.is_doubtful(text):
            self.doubtful.update([name] * name.isidentifier())

    @contextlib.contextmanager
    def block(self, header: str, loop: str = "") -> Iterator[None]:
        saved = dict(self.arrays), self.scalars[:], dict(self.counters), self.axes[:], self.loops
        self.write(header)
        self._indent += 1
        self.loops += loop
        start = len(self.lines)
        try:
            yield
        finally:
            if len(self.lines) == start:
                self.write("pass")
            self._indent -= 1
            self.arrays, self.scalars, self.counters, self.axes, self.loops = saved

    def statements(self, count: int, style: str) -> None:
        for _ in range(count):
            makers = [self.element_store, self.new_scalar, self.update_scalar]
            if style == "arrays":
                makers += [self.new_array, self.store] * 4 + [self.rebind] * 2
                makers += [self.swap, self.selection, self.scatter] + [self.overwrite] * 2
            else:
                makers += [self.element_store] * 3 + [self.new_scalar]
            if self._indent < 4:
                makers += [self.branch] * (1 + (style != "arrays"))
                makers += [self.loop] * (3 if not self.loops else len(self.loops) < 2)
                makers += [self.sweep, self.integer_loop, self.relaxation] * (not self.loops)
                makers += [self.factorisation, self.workspace, self.workspace] * (not self.loops)
                makers += [self.closure, self.handler, self.iteration] * self.chance(0.4)
            makers += [self.draw] * (bool(self.loops) and self.may_draw)
            if self.chance(0.4):
                makers += [self.effect] + [self.leave] * (2 if self.loops else 0)
            with contextlib.suppress(*REJECTIONS):
                self.pick(makers)(style)

    def depth(self) -> int:
        return self.pick([0, 1, 1, 2, 2, 3])

    def new_array(self, style: str) -> None:
        name, shape = self.fresh("v"), self.shape()
        self.run(f"{name} = {self.any(shape, self.depth())}")
        self.arrays[name] = shape

    def new_scalar(self, style: str) -> None:
        name = self.fresh("s")
        self.run(f"{name} = {self.pick(['0', '0.0', *[self.any((), self.depth())] * 4])}")
        self.scalars.append(name)

    def update_scalar(self, style: str) -> None:
        operator = self.pick(["=", "+=", "+=", "-="])
        self.run(f"{self.pick(self.scalars)} {operator} {self.real((), self.depth())}")

    def _writable(self) -> list[str]:
        return [name for name in self.arrays if name not in self.indices]

    def _storable(self, target: str, shape: Shape) -> str:
        """Floats do not go into integers: what is out of range has no defined result."""
        text = self.real(shape, self.depth(), True)
        if self.kind(target) in "iu" and self.kind(text) == "f":
            return f"({text} > 1)"
        return text

    def _assign(self, target: str, shape: Shape) -> None:
        value = self._storable(target, shape)
        operators = ["=", "=", "=", "+=", "+=", "-="] + ["*="] * (self.kind(target) != "c")
        self.run(f"{target} {self.pick(operators)} {value}")

    def store(self, style: str) -> None:
        shape = self.shape()
        views = [self.view(name, shape, False) for name in self._writable()]
        target = self.pick(filter(None, views))
        if self.chance(0.1):
            self.run(f"np.add({self.any(shape, 1)}, {self.any(shape, 0)}, out={target})")
        elif self.chance(0.07):
            self.run(f"bump({target}, {self.any(shape, 1)})")
        else:
            self._assign(target + "[...]" * (target[-1] != "]"), self.pick([shape] * 6 + [()]))

    def overwrite(self, style: str) -> None:
        """Read, overwrite, then use what was read: fusion puts all three in one loop."""
        old, result, shape = self.fresh("v"), self.fresh("v"), self.shape()
        target = self.pick(filter(None, [self.view(x, shape, False) for x in self._writable()]))
        self.run(f"{old} = {self.pick(['{}.copy()', '{}.copy()', '(-{})']).format(target)}")
        self._assign(target + "[...]", self.pick([shape, ()]))
        axis = self.rng.randrange(len(shape))
        reduction = self.pick(["max", "argmin", "any", "sum" if self.kind(old) in "biu" else "min"])
        self.run(f"{result} = {old}.{reduction}({axis}) + 0")
        if len(shape) > 1:
            self.arrays[result] = shape[:axis] + shape[axis + 1 :]
        else:
            self.scalars.append(result)

    def element_store(self, style: str) -> None:
        self._assign(self.view(self.pick(self._writable()), (), False), ())

    def scatter(self, style: str) -> None:
        name = self.pick(self._writable())
        shape = self.arrays[name]
        if self.chance(0.7):
            self.run(f"{(mask := self.fresh('w'))} = {self.condition(shape)}")
            value = self._storable(name, ())
            if self.chance(0.6):
                value = f"{name}[{mask}] + {self.real(shape, 1)}[{mask}].astype({name}.dtype) * 2"
            if self.kind(name) in "iu":
                value = f"({value}) > 1" if self.chance(0.5) else "3"
            self.run(f"{name}[{mask}] {self.pick(['=', '+='])} {value}")
        elif shape[0] == Axis(shape[0].size):
            table = self.pick(x for x, size in self.indices.items() if size == shape[0].size)
            value = self._storable(name, self.arrays[table] + shape[1:])
            self.run(f"np.add.at({name}, {table}, {value})")

    def selection(self, style: str) -> None:
        name, size = self.fresh("w"), self.pick("nnm")
        self.run(f"{name} = {self.condition((Axis(size),))}")
        self.axes += [Axis(size, (name,))] * 2

    def rebind(self, style: str) -> None:
        name = self.pick(self._writable())
        text = self.any(self.arrays[name], self.depth())
        if self.value(text).dtype != self.value(name).dtype and self.chance(0.8):
            text = f"{self._storable(name, self.arrays[name])}.astype({name}.dtype) + {name}"
        if self.value(text).shape == self.value(name).shape:
            self.run(f"{name} = {text}")

    def swap(self, style: str) -> None:
        left = self.pick(self._writable())
        right = self.pick(
            name
            for name in self._writable()
            if name != left
            and self.arrays[name] == self.arrays[left]
            and self.value(name).dtype == self.value(left).dtype
        )
        self.run(f"{left}, {right} = {right}, {left}")

    def branch(self, style: str) -> None:
        for header in [f"if {self.condition(())}:", "else:"][: self.pick([1, 2])]:
            with self.block(header):
                self.statements(self.pick([1, 1, 2]), style)

    def leave(self, style: str) -> None:
        ways = ["break", "continue"] * 3 + ["raise KeyError(n)", f"return ({self.any((), 0)},), ()"]
        with self.block(f"if {self.condition(())}:"):
            if self.chance(0.4):  # Python has to run on this way out alone.
                self.write(f"log.extend([{self.any(self.pick([(), self.shape()]), 0)}] * k)")
            self.write(self.pick(ways))

    def effect(self, style: str) -> None:
        value = self.any((), 1)
        forms = [f"log.append({value})", f"log.append((n, {value}))"]
        forms += [f"log.append({self.any(self.shape(), 1)}[:2])"]
        self.run(self.pick([*forms, "offset = n % 3", f"assert {self.condition(())} or n < 9"]))

    def draw(self, style: str) -> None:
        name, size = self.fresh("s"), self.pick("nm")
        if self.chance(0.4):
            self.run(f"{name} = {self.pick(_POSITIONS).format(size)}")
            self.counters[name] = size
        elif self.chance(0.4):
            shape, generator = self.shape(), self.pick(["rng", "legacy"])
            call = self.pick(["random(", "normal(x.real, 2, ", "poisson(2, "])
            self.work.add((self.loops, "".join(x.length or x.size for x in shape)))
            self.run(f"{name} = {generator}.{call}{self.extents(shape)})")
            self.arrays[name] = shape
        else:
            vector = self.real((Axis(size),), 0)
            generator = self.pick(["rng", "legacy", "dice"])
            call = self.pick(_PYTHONS if generator == "dice" else _DRAWS)
            call = call.format(self.real((), 1), self.real((), 0), vector)
            self.run(f"{name} = {generator}.{call}")
            self.scalars.append(name)

    def closure(self, style: str) -> None:
        name, scalar = self.fresh("g"), self.pick(self.scalars)
        with self.block(f"def {name}():"):
            self.write(f"nonlocal {scalar}")
            self.run(f"{scalar} += {self.real((), 1)}")
            with self.block(f"if {self.condition(())}:"):
                self.write(f"return {self.real((), 1)}")
            self.element_store(style)
            self.write(f"return {self.real((), 1)}")
        self.write(f"{self.pick(self.scalars)} = {name}()")

    def handler(self, style: str) -> None:
        if self.chance(0.3):
            with self.block(f"with np.errstate(all={self.pick(['ignore', 'raise'])!r}):"):
                self.statements(2, style)
            return
        with self.block("try:"):
            self.statements(2, style)
        with self.block(self.pick(["except (IndexError, KeyError):", "finally:"])):
            self.write("log.append(-1)")

    def iteration(self, style: str) -> None:
        """A loop over the items of arrays."""
        shape = self.pick(self.arrays.values())
        size, counter, item = shape[0].size, self.fresh("i"), self.fresh("e")
        if size in self.loops or shape[0] != Axis(size):
            return
        source = self.any(shape, self.pick([0, 0, 1]))
        headers = [
            f"for {counter}, {item} in enumerate({source}):",
            f"for {item}, {counter} in zip(reversed({source}), range({size})):",
        ]
        with self.block(self.pick(headers), size):
            self.examples[counter], self.examples[item] = 1, self.value(source)[1]
            self.counters[counter] = size
            if shape[1:]:
                self.arrays[item] = shape[1:]
            else:
                self.scalars.append(item)
            self.statements(self.rng.randint(1, 3), style)
        if self.chance(0.3):
            with self.block("else:"):
                self.update_scalar(style)

    def loop(self, style: str) -> None:
        name = self.fresh("i")
        size = self.pick([size for size in "nnnmmk3" if size not in self.loops] or "3")
        style = self.pick(["arrays", "scalars"])
        ranges = ["range({})"] * 6 + ["range(1, {})", "range({} - 1, -1, -1)", "range(0, {}, 2)"]
        ranges += [f"range({other})" for other, bound in self.counters.items() if bound == size]
        is_while = self.chance(0.2)
        header = f"for {name} in {self.pick(ranges).format(size)}:"
        if is_while:
            self.write(f"{name} = -1")
            header = f"while {name} < {size} - 1 and ({name} < 1 or {self.condition((), 0)}):"
        with self.block(header, size):
            if is_while:
                self.write(f"{name} += 1")
            self.examples[name], self.counters[name] = 1, size
            if size != "3":
                cuts = [(f":{name} + 1", f"{name}::-1"), (f"{name}:",), (f"{name}:{name} + 2",)]
                self.axes.append(Axis(size, self.pick(cuts)))
            if style == "scalars" and self.chance(0.6):
                self._independent_body(name, size)
            else:
                self.statements(self.rng.randint(1, 4), style)
            if self.chance(0.1):
                self.leave(style)

    def sweep(self, style: str) -> None:
        """A loop along one axis of an array, which updates the rest of it at once."""
        name = self.pick(x for x in self._writable() if len(self.arrays[x]) > 1)
        shape, counter = self.arrays[name], self.fresh("i")
        at = self.rng.randrange(len(shape))
        size, rest = shape[at].size, shape[:at] + shape[at + 1 :]
        with self.block(f"for {counter} in range(1, {size}):", size):
            self.examples[counter], self.counters[counter] = 1, size
            for _ in range(self.pick([1, 1, 2])):
                if self.chance(0.2):
                    self.pick([self.new_scalar, self.update_scalar, self.element_store])(style)
                target, previous = (f"{name}[{':, ' * at}{counter}{x}]" for x in ("", " - 1"))
                previous += "[::-1]" * self.chance(0.15)
                self.run(f"{target} = {previous} - {self._storable(target, rest)}")

    def workspace(self, style: str) -> None:
        """A new array that a loop fills, and that is then read for the last time."""
        name, result, counter = (self.fresh(prefix) for prefix in "vvi")
        shape = tuple(Axis(axis.size) for axis in self.shape())
        size, dtype = shape[0].size, self.pick(["float64", "float64", "float32", "int64", "uint8"])
        maker = self.pick(["zeros", "zeros", "ones", "empty"])
        self.run(f"{name} = np.{maker}({self.extents(shape)}, np.{dtype})")
        if maker == "empty":
            self.run(f"{name}[...] = 3")
        with self.block(f"for {counter} in range({self.pick(['', '1, '])}{size}):", size):
            self.examples[counter], self.counters[counter] = 1, size
            self.arrays[name] = shape
            self._assign(f"{name}[{self.index(size)}]", shape[1:])
            self.statements(self.pick([0, 0, 1]), style)
        self.run(f"{result} = {name}[::-1] + {self.real(shape, 1)}")
        self.arrays[result] = shape

    def relaxation(self, style: str) -> None:
        """Each trip makes a new array from the last, which is still needed meanwhile."""
        name, old, counter = self.pick(self._writable()), self.fresh("v"), self.fresh("i")
        shape = self.arrays[name]
        self.run(f"{old} = {name} = {name}{self.pick(['', '.copy()'])}")
        self.arrays[old] = shape
        with self.block(f"for {counter} in range(k + 1):", "k"):
            self.examples[counter] = 1
            self.scalars.append(counter)
            step = f"np.asarray({self._storable(name, shape)}).astype({name}.dtype)"
            new = f"{self.pick([name, old])}[::-1] + {step}"
            self.run(self.pick([f"{name} = {new}", f"{old}, {name} = {name}, {new}"]))
            self.statements(self.pick([0, 0, 1]), "arrays")

    def factorisation(self, style: str) -> None:
        """A triangular nest of dot products and row updates, on numbers that stay whole."""
        source = self.pick(x for x, shape in self.arrays.items() if len(shape) == 2)
        side, a, b, i, j = (self.fresh(prefix) for prefix in "svvii")
        self.run(f"{side} = min(*{source}.shape, 40)")
        for name in (a, b):
            dtype = self.pick(["float64", "float64", "float32", "int64", "int16"])
            fresh = f"({source}[:{side}, :{side}] != 1).astype(np.{dtype}, {self.pick('CCF')!r})"
            is_own = self.kind(source) == "i" and source in self._writable() and self.chance(0.4)
            self.run(f"{name} = {f'{source}[:{side}, :{side}]' if is_own else fresh}")
            if is_own:
                self.write(f"{name} &= 3")
        spans = [f"{side}", f"{i}", f"{i}, {side}", f"{i} + 1, {side}", f"{i}, -1, -1"]
        cuts = [":", f":{i}", f":{i}", f":{i} + 1", f"{i}:", f"{i} + 1:", f":{j}", f"{j} + 1:"]

        def pair(left: str, right: str) -> str:
            return f"[{left}, {right}]" if self.chance(0.7) else f"[{right}, {left}]"

        with (
            self.block(f"for {i} in range({side}):"),
            self.block(f"for {j} in range({self.pick(spans)}):"),
        ):
            for _ in range(self.pick([1, 1, 2])):
                cut, element = self.pick(cuts), a + pair(i, j)
                row, column = self.pick([a, b]) + pair(i, cut), a + pair(cut, j)
                forms = [f"{element} = np.fmin(abs({element} - {row} @ {column}), 5)"] * 3
                forms += [f"{column} = np.fmin(abs({column} - {row} * {element}), 5)"]
                self.write(self.pick(forms))
        self.write(f"log.append({a} + 0)")

    def integer_loop(self, style: str) -> None:
        """Python ints that are carried round a loop, and may outgrow 64 bits."""
        names, counter, size = [self.fresh("s") for _ in "ab"], self.fresh("i"), self.pick("nm3")
        for name in names:
            self.run(f"{name} = {self.pick(['0', '-1', 'n', 'n << 40', '2**62 - 9', '-(2**60)'])}")

        def term(depth: int) -> str:
            if not depth:
                return self.pick([*names, *names, counter, "7", f"int({self.real((), 0)} > 0)"])
            return self.pick(_INTEGER).format(term(depth - 1), term(self.rng.randrange(depth)))

        with self.block(f"for {counter} in range(min({size}, 99)):", "3"):
            self.examples[counter], self.counters[counter] = 1, size
            for name in names:
                self.run(f"{name} = {term(self.rng.randint(1, 3))}")
            table = self.pick(self.indices)
            if self.chance(0.4):
                self.write(f"y += {table}[{term(1)} & {self.pick([1, 3, 15])}]")
        self.scalars += names

    def _independent_body(self, counter: str, size: str) -> None:
        """Writes to one element of one array, and carries nothing: it can run in any order."""
        fitting = [name for name in self._writable() if Axis(size) in self.arrays[name]]
        name = self.pick(fitting)
        subscripts = [
            counter if axis == Axis(size) else self.index(axis.size) for axis in self.arrays[name]
        ]
        target = f"{name}[{', '.join(subscripts)}]"
        if len(self.arrays) > 1:
            del self.arrays[name]
        own = self.fresh("s")
        self.run(f"{own} = {self.pick([target, self.real((), 2)])}")
        self.scalars.append(own)
        for _ in range(self.rng.randint(0, 2)):
            inner = self.fresh("i")
            headers = [
                (f"if {self.condition(())}:", ""),
                (f"for {inner} in range({counter} % 4):", "3"),
                (f"for {inner} in range(k):", "k"),
            ]
            header, loop = self.pick(headers)
            with self.block(header, loop):
                if loop:
                    self.examples[inner], self.counters[inner] = 1, loop
                self.run(f"{own} = {own} + {self.real((), 1)}")
                if self.chance(0.4):
                    with self.block(f"if {self.condition((), 0)}:"):
                        self.write(self.pick(["continue", "break"] if loop else ["continue"]))
        self._assign(target, ())
        self.run(f"{target} = {own} > 1" if self.kind(name) in "iu" else f"{target} += {own}.real")

    def rounded(self) -> str:
        """Well conditioned, and used for nothing else, so that a tolerance is meaningful."""
        text = f"np.fmin(abs({self.real(self.shape(), 1)}.astype(np.float64)), 9)"
        forms = ["np.exp({})", "np.tanh({})", "np.log1p({})", "{}.sum(-1)", "{} ** 3", "{} ** 0.3"]
        return self.pick(forms).format(text)
