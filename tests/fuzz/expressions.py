"""Random expressions of a wanted shape, whose values the contract fixes to the last bit.

Each candidate is run on example values, so NumPy itself says what is well typed.
"""

from __future__ import annotations

import random
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Axis(NamedTuple):
    size: str
    #: Subscripts that each cut an axis of that size down to this one.
    cuts: tuple[str, ...] = (":", ":", ":", "::-1")
    #: The size of the index array that cuts it, if one does.
    length: str = ""


Shape = tuple[Axis, ...]

DTYPES = ["float64"] * 8 + ["float32", "int64"] * 4 + ["int32", "uint8", "bool"] * 2
DTYPES += ["int8", "int16", "uint16", "uint32", "uint64", "float16", "complex128", "complex64"]

#: What a candidate that is not a sound program raises.
REJECTIONS = (TypeError, ValueError, IndexError, ArithmeticError, AttributeError)

_SLICES = [
    ("1:", ":-1", "1:", ":-1", ":0:-1", "-2::-1"),
    ("1:-1", "2:", ":-2"),
    ("1::2", ":-1:2", "-2::-2"),
    (":2", "-2:", "1::-1"),
    ("::3", "::-3"),
]
# The sign of a zero that comes out of a minimum or a sum is not defined: `+ 0` drops it.
_BINARY = ["({} + {})", "({} - {})", "({} * {})"] * 4 + [
    "({} / {})", "({} // {})", "({} % {})", "({} & {})", "({} | {})", "({} ^ {})",
    "(np.minimum({}, {}) + 0)", "(np.maximum({}, {}) + 0)", "(np.fmax({}, {}) + 0)",
    "({} >> ({} & 7))",
]  # fmt: skip
_UNARY = [
    "(-{})", "abs({})", "np.sqrt(abs({}))", "np.floor({})", "np.sign({})", "(~{})", "np.square({})",
    "(np.clip({}, 1, 5))", "np.sqrt({})", "np.isnan({})", "np.rint({})",
]  # fmt: skip
_COMPLEX = ["{}.real", "{}.imag", "np.conj({})", "(-{})"]
_PYTHON = [
    "({} + {})", "({} - {})", "({} + {} * 3)", "({} / {})", "({} // {})", "({} % {})",
    "min({}, {})", "max({}, {})", "float({} - {})", "int({} > {})", "abs({} - {})",
    "math.sqrt(abs({} + {}))", "({} or {})", "round({} + {})", "math.floor({} - {})",
    "divmod({}, {})[1]", "[{}, {}][n % 2]", "sum(t for t in ({}, {}))", "({} and {})",
    "(0 < {} <= {})", "(not {} - {})", "max(0, {}, {})",
]  # fmt: skip


class Expressions:
    def __init__(self, rng: random.Random, examples: dict[str, Any]) -> None:
        self.rng, self.examples = rng, examples
        self.arrays: dict[str, Shape] = {}
        self.scalars: list[str] = []
        #: Loop variables, and the size that each stays below.
        self.counters: dict[str, str] = {}
        #: Integer vectors, and the size that each indexes.
        self.indices: dict[str, str] = {}
        #: Axes that are cut by masks, index arrays and loop variables.
        self.axes: list[Axis] = []
        #: For each shape used, the sizes of the loops around it and of its axes.
        self.work: set[tuple[str, str]] = set()
        self.loops = ""
        #: Names whose example is an integer, but which hold a float on another path.
        self.doubtful: set[str] = set()

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def pick(self, options: Any) -> Any:
        return self.rng.choice(list(options))

    def value(self, text: str) -> Any:
        return eval(text, self.examples)

    def kind(self, text: str) -> str:
        return np.asarray(self.value(text)).dtype.kind

    def is_doubtful(self, text: str) -> bool:
        return not self.doubtful.isdisjoint(re.findall(r"\w+", text))

    def charge(self, shape: Shape) -> None:
        self.work.add((self.loops, "".join(x.length or x.size for x in shape)))

    def attempt(self, make: Callable[[], str], otherwise: str) -> str:
        for _ in range(6):
            try:
                text = make()
                if self.kind(text) in "biufc":
                    return text
            except REJECTIONS:
                continue
        return otherwise

    def axis(self, size: str) -> Axis:
        special = [axis for axis in self.axes if axis.size == size]
        if special and self.chance(0.35):
            return self.pick(special)
        return Axis(size, self.pick(_SLICES)) if self.chance(0.25) else Axis(size)

    def shape(self) -> Shape:
        shape = self.pick(self.arrays.values())
        if self.chance(0.5):
            return shape
        sizes = [axis.size for axis in shape if self.chance(0.8)] or ["n"]
        if self.chance(0.15):
            self.rng.shuffle(sizes)
        return tuple(map(self.axis, sizes))

    def index(self, size: str) -> str:
        counters = [name for name, bound in self.counters.items() if bound == size]
        if counters and self.chance(0.9):
            forms = ["{}"] * 12 + ["{} - 1"] * 2 + ["-1 - {}", "{} // 2", "({} + 1) % " + size]
            forms += ["{} + 1"] * self.chance(0.3) + ["({} - 2) // 2"] * 2
            return self.pick(forms).format(self.pick(counters))
        tables = [name for name, bound in self.indices.items() if bound == size]
        if tables and self.chance(0.5):
            table = self.pick(tables)
            inner = self.arrays[table][0].size
            return f"{table}[{self.index(inner) if inner != size or self.chance(0.8) else 0}]"
        if self.counters and self.chance(0.4):
            return f"{self.pick(self.counters)} % {size}"
        return self.pick(["0", "-1", f"{size} // 2", f"{size} - 1"])

    def view(self, name: str, shape: Shape, broadcasts: bool) -> str | None:
        """Subscripts and transposes `name` into `shape`, if it has the axes."""
        subscripts, order = [], []
        for own in self.arrays[name]:
            is_whole = own == Axis(own.size)
            fitting = [
                k
                for k, axis in enumerate(shape)
                if k not in order and (axis == own or (is_whole and axis.size == own.size))
            ]
            if fitting:
                order.append(k := self.pick(fitting))
                subscripts.append(self.pick(shape[k].cuts) if is_whole else ":")
            else:
                subscripts.append(self.index(own.size) if is_whole else self.pick(["0", "-1"]))
        if len(order) < len(shape) and not (broadcasts and order):
            return None
        self.charge(shape)
        text = name if set(subscripts) == {":"} else f"{name}[{', '.join(subscripts)}]"
        if self.chance(0.06) and self.kind(name) != "b":
            text = self._reinterpreted(name, subscripts)
        if order != sorted(order):
            axes = tuple(order.index(k) for k in sorted(order))
            text += ".T" if len(order) == 2 else f".transpose{axes}"
        if order and len(order) < len(shape) - min(order):
            text += f"[{', '.join(':' if k in order else 'None' for k in range(len(shape)))}]"
        return text

    def _reinterpreted(self, name: str, subscripts: list[str]) -> str:
        """The same elements, through a view that the compiler cannot fold into an index."""
        first, *rest = subscripts
        if first in self.indices:  # Whole rows are copied before the rest is cut.
            self.charge(self.arrays[first] + self.arrays[name][1:])
        way = ".real" if self.kind(name) == "c" and self.chance(0.5) else f".view({name}.dtype)"
        if not self.value(f"{name}[{first}]").shape[len(rest) :]:  # It is a position.
            return f"{name}[{first}:]{way}[{', '.join(['0', *rest])}]"
        return f"{name}[{first}]{way}[{', '.join([':', *rest])}]"

    def extent(self, axis: Axis) -> str:
        if axis == Axis(axis.size):
            return axis.size
        return f"len(np.arange({axis.size})[{axis.cuts[0]}])"

    def extents(self, shape: Shape) -> str:
        return f"({', '.join(map(self.extent, shape))},)"

    def leaf(self, shape: Shape, broadcasts: bool = False) -> str:
        self.charge(shape)
        if not shape and self.chance(0.4):
            return self.pick([*self.scalars, *self.scalars, *self.counters, "n", "2", "0.5", "1"])
        names = list(self.arrays)
        for name in self.rng.choices(names, range(2, len(names) + 2), k=8):
            if text := self.view(name, shape, broadcasts):
                return text
        last = f"np.arange({shape[-1].size})[{shape[-1].cuts[0]}]"
        if len(shape) == 1:
            return last
        return f"({self.leaf(shape[:-1])}[..., None] + {self.leaf(shape[-1:])})"

    def real(self, shape: Shape, depth: int, broadcasts: bool = False) -> str:
        text = self.any(shape, depth, broadcasts)
        return f"{text}.real" if self.kind(text) == "c" else text

    def whole(self, shape: Shape, depth: int) -> str:
        """Numbers whose sums and products need no rounding, in any order."""
        text = self.real(shape, depth)
        if self.kind(text) != "f" and not self.is_doubtful(text):
            return text
        if self.value(text).dtype == np.float16 or self.kind(text) != "f":
            text += ".astype(np.float32)"
        return f"np.rint(np.clip({text}, -3, 3))"

    def condition(self, shape: Shape, depth: int = 1) -> str:
        if self.counters and not shape and self.chance(0.3):  # The tracer learns from these.
            limit = self.pick(["0", "2", "2", "m", "n - 1", "n // 2", *self.counters])
            return f"({self.pick(self.counters)} {self.pick(['<', '>', '>=', '>='])} {limit})"
        right = self.pick(["0", "2", "-3"]) if self.chance(0.6) else self.real(shape, 0, True)
        operator = self.pick(["<", ">", ">", "<=", ">=", "!=", "=="])
        text = f"({self.real(shape, depth)} {operator} {right})"
        if self.chance(0.2):
            joint = self.pick("&|" if shape else ["and", "or", "and not"])
            return f"({text} {joint} {self.condition(shape, 0)})"
        return text

    def any(self, shape: Shape, depth: int, broadcasts: bool = False) -> str:
        if depth <= 0 or self.chance(0.1):
            return self.attempt(lambda: self.leaf(shape, broadcasts), self._ones(shape))
        makers = [self._binary] * 8 + [self._unary, self._reduction] * 2
        makers += [self._choice, self._cast, self._product, self._helper]
        makers += [self._rearranged, self._cut] * 2 if shape else [self._python] * 4
        return self.attempt(lambda: self.pick(makers)(shape, depth - 1), self._ones(shape))

    def _ones(self, shape: Shape) -> str:
        return f"np.ones({self.extents(shape)})" if shape else "1"

    def _binary(self, shape: Shape, depth: int) -> str:
        other = self.any((), depth - 1) if self.chance(0.3) else self.any(shape, depth, True)
        operands = [self.any(shape, depth), other]
        self.rng.shuffle(operands)
        is_complex = "c" in map(self.kind, operands)
        forms = _BINARY[:2] if is_complex else _BINARY
        # Products of Python ints would grow without limit in a loop.
        if all(type(self.value(x)) is int for x in operands):
            forms = [form for form in forms if "*" not in form] + ["({} * {} % 1009)"]
        return self.pick(forms).format(*operands)

    def _unary(self, shape: Shape, depth: int) -> str:
        text = self.any(shape, depth)
        return self.pick(_COMPLEX if self.kind(text) == "c" else _UNARY).format(text)

    def _python(self, shape: Shape, depth: int) -> str:
        return self.pick(_PYTHON).format(self.real((), depth), self.real((), depth))

    def _helper(self, shape: Shape, depth: int) -> str:
        return f"blend({self.any(shape, depth)}, {self.any((), 0)})"

    def _choice(self, shape: Shape, depth: int) -> str:
        left = self.any(shape, depth)
        if shape and self.chance(0.85):
            right = self.any(self.pick([shape, ()]), depth, True)
            return f"np.where({self.condition(shape, depth)}, {left}, {right})"
        test, right = self.condition((), 0), self.any(shape, depth)
        taken = self.kind(f"{left} if {test} else {right}")
        other = self.kind(f"{right} if {test} else {left}")
        if other == "c" or (other == "f" and taken in "biu"):
            left, right = right, left  # The example shows that it may be inexact.
        return f"({left} if {test} else {right})"

    def _cast(self, shape: Shape, depth: int) -> str:
        text, dtype = self.real(shape, depth), np.dtype(self.pick(DTYPES))
        if self.kind(text) == "f" and dtype.kind in "iu":
            text = f"np.fmin(abs({text}), 100)"
        return f"{text}.astype(np.{dtype})" if shape else f"np.{dtype}({text})"

    def _reduction(self, shape: Shape, depth: int) -> str:
        wider = list(shape)
        axes = sorted(self.rng.sample(range(len(shape) + 2), 2)) if self.chance(0.2) else []
        for position in (axes := axes or [self.rng.randint(0, len(shape))]):
            unused = [size for size in "nmk" if size not in [axis.size for axis in wider]]
            wider.insert(position, self.axis(self.pick(unused or "k")))
        if len(wider) > 3:
            raise ValueError("too many axes")
        where = f"axis={axes[0] if len(axes) == 1 else tuple(axes)}" if shape else ""
        name = self.pick(["sum"] * 5 + ["max", "min", "any", "all", "argmax", "argmin", "mean"])
        if name in ("sum", "mean"):
            text = self.whole(tuple(wider), depth)
            text = f"({text} % 5)" if name == "mean" else text
        elif name in ("any", "all"):
            return f"{self.condition(tuple(wider), depth)}.{name}({where})"
        else:
            text = self.real(tuple(wider), depth)
        return f"({text}.{name}({where}) + 0)"

    def _product(self, shape: Shape, depth: int) -> str:
        inner = (self.axis(self.pick("nmk")),)
        if len(shape) > 2:
            raise ValueError("too many axes")
        split = 1 if len(shape) == 2 else self.rng.randint(0, len(shape))
        self.charge(shape + inner)
        operands = self.whole(shape[:split] + inner, depth), self.whole(inner + shape[split:], 0)
        if len(set(map(self.kind, operands))) > 1 or "u" in map(self.kind, operands):
            operands = [f"({text} % 4).astype(np.float64)" for text in operands]
        # BLAS decides what `dot` makes of NaN times a lone zero.
        dot = "np.dot(np.fmin({}, 4), np.fmin({}, 4))" if shape else "np.dot({}, {})"
        return f"({self.pick(['{} @ {}', dot]).format(*operands)} + 0)"

    def _cut(self, shape: Shape, depth: int) -> str:
        """A view of a value that fusion may never materialise."""
        whole = [Axis(axis.size) for axis in shape]
        cuts = [self.pick(axis.cuts) for axis in shape]
        if len(shape) < 3 and self.chance(0.3):
            at, size = self.rng.randint(0, len(shape)), self.pick("mk")
            whole.insert(at, Axis(size))
            cuts.insert(at, self.index(size))
        if len(shape) == 2 and self.chance(0.4):
            return f"{self.any(tuple(whole[::-1]), depth + 1)}.T[{', '.join(cuts)}]"
        return f"{self.any(tuple(whole), depth + 1)}[{', '.join(cuts)}]"

    def _rearranged(self, shape: Shape, depth: int) -> str:
        text, axis = self.any(shape, depth), self.rng.randrange(len(shape))
        before = ":, " * axis

        def other() -> str:
            return self.any(shape, depth)

        forms = [
            lambda: f"np.roll({text}, {self.pick([1, -2, *self.counters])}, {axis})",
            lambda: f"np.concatenate([{text}[{before}1:], {other()}[{before}:1]], {axis})",
            lambda: f"np.stack([{text}, {other()}], {axis})[{before}{self.pick('01')}]",
            lambda: f"np.cumsum({self.whole(shape, depth)} % 3, {axis})",
            lambda: f"{text}.ravel()[::-1].reshape({self.extents(shape)})",
            lambda: f"{self.any(shape[::-1], depth)}.reshape({self.extents(shape)})",
            lambda: f"{text}.copy({self.pick('CFK')!r})",
            lambda: f"(np.maximum.accumulate({self.real(shape, depth)}, {axis}) + 0)",
            lambda: f"np.repeat({text}, 2, {axis})[{before}1::2]",
            lambda: f"np.pad({text}, 1)[{', '.join(self.pick(_SLICES[1]) for _ in shape)}]",
            lambda: f"np.take({text}, np.arange({self.extent(shape[axis])}) // 2, {axis})",
            lambda: f"np.broadcast_to({self.any(shape, depth, True)}, {self.extents(shape)})",
            lambda: f"np.select([{self.condition(shape)}], [{text}], 1)",
            lambda: f"np.array([{text}, {other()}])[{self.pick('01')}]",
            lambda: f"np.{self.pick(['asarray', 'ascontiguousarray', 'array'])}({text})",
            lambda: f"np.{self.pick(['triu', 'tril'])}({text})" if shape[1:] else text,
            lambda: f"np.flip({text}, {axis})",
            lambda: f"np.full({self.extents(shape)}, {self.any((), 0)})",
            lambda: f"np.zeros_like({text})",
            lambda: f"np.diff({text}, axis={axis}, prepend=0)",
            lambda: f"({text} - {self.whole(shape, depth)}.sum({axis}, keepdims=True) + 0)",
            lambda: f"({text} - {self.real(shape, depth)}.max({axis}, keepdims=True) + 0)",
        ]
        return self.pick(forms)()
