"""Random programs with stores, swaps, branches and loops, all of which stay bounded."""

import random

import numpy as np

ARRAYS, SCALARS = ("a", "b", "c"), ("s", "t")


class Writer:
    def __init__(self, seed):
        self.rng, self.pick = random.Random(seed), random.Random(seed + 1).choice
        self.loops = 0
        #: From this seed on, an array may get two names, and `v` changes its shape.
        self.has_second_names = seed >= 1000

    def index(self):
        return self.pick(["0", "2", "-1", *(f"i{k}" for k in range(self.loops))])

    def scalar(self, depth=2):
        forms = ["{name}", "{array}[{index}]", "0.3", "{array}.mean()"]
        if depth:
            forms += ["np.sin({x} + {y})", "np.cos({x} * {y})"] * 2
        x, y = (self.scalar(depth - 1) if depth else "" for _ in range(2))
        names = {"name": self.pick(SCALARS), "array": self.pick(ARRAYS), "index": self.index()}
        return self.pick(forms).format(x=x, y=y, **names)

    def vector(self, parts, depth=1):
        if not depth:
            return self.pick(ARRAYS) + self.pick(parts)
        x, y = (self.vector(parts, depth - 1) for _ in range(2))
        return self.pick([f"np.sin({x} * {y})", f"0.5 * ({x} - {y})", f"{x} * {self.scalar(1)}"])

    def simple(self):
        array, other = self.rng.sample(ARRAYS, 2)
        whole, shifted = ["", "[::-1]", "[PICKS]"], ["[1:-1]", "[2:]", "[:-2]"]
        if self.has_second_names and self.rng.random() < 0.4:
            combine = self.pick(["multiply", "logaddexp"])
            scatter = f"np.{combine}.at({array}, PICKS, np.cos({other}))"
            resized = f"v = np.sin(np.append(v[{self.index()} % 2 :], {self.scalar(1)}))"
            return self.pick(
                [f"{array} = {other}"] * 2 + [scatter, resized, "s *= np.cos(v.sum())"]
            )
        update = self.pick(["=", "=", "+=", "*="])
        return self.pick(
            [
                f"{self.pick(SCALARS)} {update} {self.scalar()}",
                f"{array}[{self.index()}] {update} {self.scalar()}",
                f"{array} {update} {self.vector(whole)}",
                f"{array}{self.pick(shifted)} {update} {self.vector(shifted, 2)}",
                f"{array}[PICKS] = {self.vector(whole)}",
                f"{array}[{other} > 0.41] = {self.scalar(1)}",
                f"{array}, {other} = {other}, {array}",
                f"m[{self.index()}] {update} {self.vector(whole)}",
                f"{array} = np.sin(m[{self.index()}])",
            ]
        )

    def block(self, depth):
        lines = []
        for _ in range(self.rng.randint(1, 3)):
            kind = self.pick(["simple"] * 3 + ["if", "for", "for", "while", "jump"] * bool(depth))
            condition = f"{self.scalar(1)} > 0.37"
            if kind == "if":
                lines += [f"if {condition}:", *self.block(depth - 1)]
                lines += self.pick([[], ["else:", *self.block(depth - 1)]])
            elif kind in ("for", "while"):
                i, limit = f"i{self.loops}", self.pick(["n", "2", self.index()])
                self.loops += 1
                counting = [f"{i} = 0", f"while {i} < {limit}:", f"    {i} += 1"]
                lines += [f"for {i} in range({limit}):"] if kind == "for" else counting
                lines += self.block(depth - 1)
                self.loops -= 1
            elif kind == "jump":
                jumps = ["return s * a.sum()", *["break", "continue"] * 2 * bool(self.loops)]
                lines += [f"if {condition}:", f"    {self.pick(jumps)}"]
            else:
                lines.append(self.simple())
        return ["    " + line for line in lines]


def program(seed):
    """A function, its arguments and its source."""
    writer = Writer(seed)
    source = "\n".join(
        [
            "def f(a, b, s, n):",
            "    c, t, m = np.ones(len(a)), s * s, np.outer(a, b)",
            *["    v = b[1:] * s"] * writer.has_second_names,
            *writer.block(3),
            *writer.block(2),
            "    return np.sum(np.sin(a) + b * c) + s * t + np.sin(m).sum()",
        ]
    )
    namespace = {"np": np, "PICKS": np.array([1, 1, 4, 0, 2]), "__name__": "generated"}
    exec(compile(source, f"<program {seed}>", "exec"), namespace)
    values = np.random.default_rng(seed).uniform(0, 0.9, 11)
    return namespace["f"], (values[:5], values[5:10], values[10], 3), source
