"""Time loops of stencils, judged with tiles so tiny that small grids have many bands and seams."""

from __future__ import annotations

import random
from collections.abc import Callable
from unittest import mock

from fuzz import blocks, generator, oracle, places, polls
from fuzz.programs import Call, Parameter, Program
from tracejit import tuning
from tracejit.backend import threads
from tracejit.lowering.choose.sweeps import _Chooser
from tracejit.passes.blocking.writing import ArrayWriter

#: Every statement leaves this many rows and columns for its offsets.
_HALO = 3
_GRIDS = "abc"
_repeat = ArrayWriter.repeat


def tiny_tiles(steps: int = 3, elements: int = 1) -> mock._patch:
    """A patch under which whatever can be swept or tiled is, whatever its size."""
    return mock.patch.multiple(
        tuning, MIN_SWEPT_ELEMENTS=32, MIN_SWEPT_ROWS=8, MIN_SWEPT_LENGTH=1, MIN_SWEPT_BYTES=0,
        MIN_TILED_BYTES=0, MIN_ROLLING_BYTES=0, SWEPT_ELEMENTS=elements, MAX_TILED_STEPS=steps,
        BAND_TO_SEAM=0, SEAMS_IN_SPARE_BAND=1, BAND_GRAIN=1, MIN_FUSED_ELEMENTS=32, LONG_SWEEP=60,
        MIN_PREFETCHED=1, MIN_STREAMED=1, CORE_CACHE=256 if steps == 2 else tuning.CORE_CACHE,
    )  # fmt: skip


class _Writer:
    """Writes statements on grids of one shape, whose long axis is `n`."""

    def __init__(self, rng: random.Random, axes: str) -> None:
        self.rng, self.axes = rng, axes
        self.grids = list(_GRIDS)
        self.scalars = ["x", "0.25", "0.5"]
        self.lines: list[str] = []

    def key(self, rows: str, columns: str = ":") -> str:
        return ", ".join({"n": rows, "m": columns, "k": ":"}[axis] for axis in self.axes)

    def window(self, box: tuple[int, ...], step: int = 1, reach: int = _HALO) -> str:
        """The box's rows and columns, moved by no more than the room around it."""
        parts = []
        for size, before, after in zip("nm", box[::2], box[1::2], strict=True):
            shift = self.rng.choice([0, self.rng.randint(-min(before, reach), min(after, reach))])
            parts.append(f"{before + shift}:{size} - {after - shift}")
        return self.key(f"{parts[0]}:{step}", parts[1])

    def box(self) -> tuple[int, ...]:
        return tuple(self.rng.choice([0, 1, 1, 1, 2, _HALO]) for _ in range(4))

    def grid(self) -> str:
        return self.rng.choice(self.grids)

    def combined(self, term: Callable[[], str]) -> str:
        text = term()
        for _ in range(self.rng.randint(0, 3)):
            form = self.rng.choice(
                ["{} + {}", "{} - {}", "{} * 0.5 - {}", "abs({} / 3 + {}) ** 0.5"]
            )
            text = f"({form.format(text, term())})"
        return f"{self.rng.choice(self.scalars)} * {text}"

    def whole(self) -> str:
        rng, grid, rows = self.rng, self.grid(), self.axes.index("n")
        shift, axis = rng.choice(["1", "-1", "2", "-3", "y", "p[0]"]), rng.randrange(len(self.axes))
        mode = rng.choice(["edge", "wrap", "constant", "reflect"])
        padded = f"np.pad({grid}, 1, mode={mode!r})[{self.padded_key()}]"
        rolled = [f"np.roll({grid}, {shift}, axis={x})" for x in (rows, rows, axis)]
        return rng.choice([grid, grid, grid, padded, *rolled])

    def padded_key(self) -> str:
        return ", ".join(self.rng.choice(["1:-1", ":-2", "2:"]) for _ in self.axes)

    def stencil(self) -> str:
        box, step = self.box(), self.rng.choice([1] * 7 + [2])
        value = self.combined(lambda: f"{self.grid()}[{self.window(box, step)}]")
        operator = self.rng.choice(["=", "=", "+=", "-="])
        return f"{self.grid()}[{self.window(box, step, 0)}] {operator} {value}"

    def temporary(self) -> str:
        rng = self.rng
        value = rng.choice([f"{self.grid()}.copy()", "np.zeros_like(a)", self.combined(self.whole)])
        self.grids.append(name := f"t{len(self.lines)}")
        return f"{name} = {value}"

    def update(self) -> str:
        form = self.rng.choice(["{0} += {1}", "{0}[...] = {1}", "{0} = {0} * 0.5 + {1}"])
        return form.format(self.grid(), self.combined(self.whole))

    def windows(self) -> str:
        """A short loop over offsets, which is unrolled."""
        trips, inner = self.rng.choice(["2", "3", "k"]), self.key("2:n - 1", "1:m - 1")
        moved = self.key("j:n - 3 + j", "j % 2:m - 2 + j % 2")
        return f"for j in range({trips}): {self.grid()}[{inner}] += 0.25 * {self.grid()}[{moved}]"

    def boundary(self) -> str:
        ends, rng = ["0", "1", "2", "-1", "-2"], self.rng
        places = [rng.choice(ends), rng.choice(ends)]
        if rng.random() < 0.2:
            places = rng.choice([[":2", "2:4"], ["-2:", "2:4"], [":2", "-4:-2"]])
        is_row = rng.random() < 0.6 or "m" not in self.axes
        target, source = (self.key(x) if is_row else self.key(":", x) for x in places)
        value = rng.choice([f"{self.grid()}[{source}]"] * 3 + self.scalars)
        return f"{self.grid()}[{target}] = {value}"

    def point(self) -> str:
        rng = self.rng
        row = rng.choice(["n // 2", "n // 3", "n // 3 + 1", "4", "n - 2", "step"])
        element = f"{self.grid()}[{self.key(row, 'm // 2').replace(':', '0')}]"
        return rng.choice(
            [
                f"{element} += {rng.choice(self.scalars)}",
                f"{self.grid()}[{self.key(row)}] *= 0.5",
                f"points[step] = {element}",
                f"line[step] = {self.grid()}[{self.key(row)}]",
            ]
        )

    def swap(self) -> str:
        names = self.rng.sample(_GRIDS, self.rng.choice([2, 2, 3]))
        return f"{', '.join(names)} = {', '.join([*names[1:], names[0]])}"

    def total(self) -> str:
        function = self.rng.choice(["np.max(np.abs({}))", "np.sum({} > 1)", "np.argmax({})"])
        target = self.rng.choice(["total +=", "total = total / 2 +", "points[step] ="])
        return f"{target} {function.format(self.grid())}"

    def branch(self) -> str:
        rng, grids = self.rng, list(self.grids)
        test = rng.choice(
            ["step % 3 == 1", "step % 4 == 0", "step == k", "time > 0.3", "total > 9"]
        )
        kinds = [self.stencil, self.update, self.point, self.total, self.swap]
        body = rng.choice(
            [*(kind() for kind in kinds), "x *= 0.5", "break", "continue", "p[0] = 1"]
        )
        self.grids = grids
        return f"if {test}: {body}"

    def rotation(self, *, is_loop: bool) -> list[str]:
        """Replace a grid by a new one, perhaps after a branch that still sees the old."""
        value, last = self.combined(self.whole), self.rng.choice(["a, b = new, a", "a = new"])
        branch = [self.branch()] if is_loop and self.rng.random() < 0.6 else []
        return [f"new = {value} - b", *branch, last]

    def clock(self) -> str:
        self.scalars += ["time", "(step % 3)", "(1 / (step - k - y))"]
        return "time += 0.125"

    def write(self, *, is_loop: bool) -> None:
        kinds = [self.stencil] * 8 + [self.temporary, self.boundary] * 4 + [self.update] * 3
        kinds += [self.windows]
        kinds += [self.point, self.point, self.clock, self.total][: self.rng.choice([3, 3, 4])]
        for _ in range(self.rng.randint(2, 7)):
            self.lines.append(self.rng.choice(kinds)())
        rng, lines = self.rng, self.lines
        if rng.random() < 0.5:
            lines += [self.swap()] if rng.random() < 0.5 else self.rotation(is_loop=is_loop)
        for _ in range(rng.choice([0, 0, 1, 2]) if is_loop else 0):
            is_first = rng.random() < 0.3
            self.grids = self.grids[: len(_GRIDS)] if is_first else self.grids
            lines.insert(0 if is_first else len(lines), self.branch())


def generate(rng: random.Random) -> Program:
    if rng.random() < 0.15:  # Any other program must survive these tiles too.
        return generator.generate(rng)
    if rng.random() < 0.3:
        return blocks.generate(rng)
    axes, dtype = rng.choice(["nm"] * 5 + ["n", "nmk", "knm"]), rng.choice(["float64", "float32"])
    layout = rng.choice(["C"] * 6 + ["padded", "reversed", "step"])
    parameters = (
        *(Parameter(name, dtype, axes, layout, "real") for name in _GRIDS),
        Parameter("p", "int64", "k"), Parameter("x", "float", fill="real"), Parameter("y", "int"),
    )  # fmt: skip
    loops = [f"for step in range({count}):" for count in ("k + 4", "k + 4", "k + 2", "7")]
    header = rng.choice([*loops, "while (step := step + 1) < k + 5:", ""])
    (writer := _Writer(rng, axes)).write(is_loop=bool(header))
    lines = [
        *(f"{size} = a.shape[{axes.index(size)}]" for size in "nm" if size in axes),
        *rng.choice([[], [], ["b = a.copy()", "c = np.zeros_like(a)"]]),
        "x, time, total, step = x / 9, 0.0, 0.0, 0",
        f"points, line = np.zeros(9), np.zeros((9, *a[{writer.key('0')}].shape))",
        header,
        *("    " * bool(header) + line for line in writer.lines),
        "return [a, b, c, points, line, time, total, step], []",
    ]
    source = "def f(a, b, c, p, x, y, n, m, k):\n" + "".join(f"    {line}\n" for line in lines)
    k, heights = (
        rng.choice([2, 3]),
        [rng.randint(60, 200), rng.randint(9, 60), rng.randint(60, 300)],
    )
    calls = [Call(n, rng.randint(12, 28), k, rng.randrange(1000)) for n in heights]
    calls.append(Call(heights[0], 9, k, 1, rng.choice(["", "", "", "same", "shifted"])))
    program = Program(source, parameters, tuple(calls))
    return places.moved(program) if rng.random() < 0.25 else program


def judge(program: Program) -> oracle.Verdict:
    """A program counts as compiled only if it has a sweep or blocks. Some also exit at polls."""
    rng = random.Random(repr(program.calls[0]))
    with (
        tiny_tiles(rng.choice([2, 3, 4]), rng.choice([1, 1, 40, 100])),
        blocks.tiny_blocks(rng.choice([2, 3, 4, 8])),
        mock.patch.object(ArrayWriter, "repeat", autospec=True, side_effect=_repeat) as repeat,
        mock.patch.object(threads, "default_count", return_value=rng.randint(1, 3)),
        mock.patch.object(_Chooser, "_adopt", autospec=True, side_effect=_Chooser._adopt) as adopt,
    ):
        verdict = (polls.judge if rng.random() < 0.15 else oracle.judge_kernels)(program)
    return verdict._replace(compiled=verdict.compiled and (adopt.called or repeat.called))
