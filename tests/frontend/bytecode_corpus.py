"""Small functions that between them use every instruction of ours, and library code to read."""

import contextlib
import functools
import sysconfig
import warnings
from pathlib import Path
from types import CodeType

#: Pairs of a function and its arguments. Callers copy the arguments before use.
CASES = []
counter = 0


def case(*args):
    def register(function):
        CASES.append((function, args))
        return function

    return register


def collect(*args, **kwargs):
    return args, kwargs


class Box:
    def __init__(self, value):
        self.value = value

    def __repr__(self):
        return f"Box({vars(self)})"

    def scaled(self, factor=1, *, offset=0):
        return self.value * factor + offset

    def __matmul__(self, other):
        return "matmul"

    def __imatmul__(self, other):
        return "imatmul"


class Crate(Box):
    def scaled(self, factor=1):
        return super().scaled(factor, offset=1), super().__repr__(), super(Box, self).__class__

    def captures_self(self):
        return (lambda: self.value)() + super().scaled(2)


CASES += [(Crate.scaled, (Crate(2), 3)), (Crate.captures_self, (Crate(2),))]


class Recorder:
    def __init__(self, log, swallow=False):
        self.log, self.swallow = log, swallow

    def __enter__(self):
        self.log.append("enter")
        return self.log

    def __exit__(self, kind, error, traceback):
        self.log.append(kind)
        return self.swallow


@case()
def no_locals():
    return collect(1, two=2)


@case(7, 3)
@case(7, 0)
def arithmetic(a, b):
    bits = a & b, a | b, a ^ b, a << b, a >> b, -a, +a, ~a, not a
    return bits, a + b, a - b, a * b, a**b, a / b, a // b, a % b, Box(a) @ b


@case(7, 3)
def in_place(a, b):
    c = d = e = f = a
    c += b
    c *= b
    c -= b
    c **= b
    c //= b
    c %= 1000
    d /= b
    e <<= b
    e |= b
    e >>= 1
    f &= b
    f ^= a
    box = Box(a)
    box @= b
    return c, d, e, f, box


@case(1, 2, None)
@case(2, 2, [2])
@case(0, -1, [1])
def comparisons(a, b, c):
    found = [a < b, a <= b, a == b, a != b, a > b, a >= b, c is None, c is not None, 0 < a < b]
    if c is not None and a not in c:
        found.append("absent")
    elif c is None or b in c:
        found.append(a or b)
    if 0 < a <= b:
        found.append(a and c)
    return found, (a if a > b else b)


@case([0, 1, 2, 3, 4, 5], 2)
def subscripts(items, i):
    items[i] += 10
    items[:i] = items[i : i + 2]
    items[::2] = items[1::2]
    items[1:i] += [7]
    del items[0], items[i:3]
    return items[-1], items[1:2], items[i:]


@case(Box(3))
def attributes(box):
    box.value += 1
    box.spare = box.scaled(2, offset=box.value)
    box.gone = None
    del box.gone
    return box.scaled()


@case([1, 2], {"k": 3})
@case([1], {"a": 3})
def calls(args, kwargs):
    first = collect(*args), collect(0, *args, *args), collect(**kwargs)
    return first, collect(*args, a=1, **kwargs), collect(1, b=2 if args else 3)


@case(1, [2, 3])
def displays(a, rest):
    mapping = {"x": a, "y": rest}
    return [a, *rest], (*rest, a), {a, *rest, 9}, {a: 1, **mapping}, [1, 2, 3], {1, 2, 3}


@case([1, 2, 3, 4])
@case([1])
def unpacking(items):
    a, *middle, z = items
    (b, c), d = middle, a
    a, b, c = c, a, b
    return a, b, c, d, z


@case("é", 3.14159, 8)
def formatting(text, number, width):
    return f"{text} {text!r} {text!a:>{width}} {number!s:3} {number:.2f}"


@case(4)
def loops(n):
    total = 0
    for i in range(n):
        if i == 1:
            continue
        for j in range(i):
            if j == 2:
                break
            total += j
        else:
            total += 100
    while n:
        n -= 1
        if n == 2:
            continue
        total += n
    while True:
        total //= 7
        if total < 5:
            return total


@case([0, 3])
@case([])
def early_return(items):
    for item in items:
        for _ in items:
            if item:
                return item
            break
    raise LookupError(items)


@case([1, 2, 3])
@case([1, 0])
def comprehensions(items):
    x = "outer"
    table = {x: [6 // x for _ in range(x)] + [6 // x] for x in items if x != 2}
    late = [each() for each in [lambda: y for y in items]]  # noqa: B023
    return x, table, late, {x % 2 for x in items}


@case([0, 2])
def generator_expressions(items):
    return any(x for x in items), all(x for x in items), tuple(x + 1 for x in items)


@case(1, 2)
def closures(a, b):
    def bump(step: int = 1, *, scale=b) -> int:
        nonlocal a
        a += step * scale
        return a

    bump()
    a += 10
    c = bump(2)
    get = lambda: (a, c)  # noqa: E731, F821
    result = get(), bump.__annotations__
    del c
    return result


@case([1, 2])
def comprehension_borrows_a_cell(items):
    x = 5
    get = lambda: x  # noqa: E731
    return [x + get() for x in items], x


def _enclosing(x):
    def comprehension_hides_a_free_variable(items):
        before = x
        return before, [x * 2 for x in items], x

    return comprehension_hides_a_free_variable


CASES.append((_enclosing(9), ([1, 2],)))


@case(True)
@case(False)
def maybe_unbound(flag):
    if flag:
        value = 1
    copy = value
    del value
    return copy


@case(5)
def globals_and_imports(n):
    global counter
    counter = n
    import os.path
    from math import floor, pi

    return counter + floor(pi), os.path.basename("a/b")


@case([], 1)
@case([], 0)
def handlers(log, n):
    note = "only the handler reads this"
    try:
        log.append(1 // n)
    except ZeroDivisionError as error:
        log.append((note, str(error)))
    else:
        log.append("else")
    finally:
        log.append("finally")
    for i in range(2):
        try:
            log.append([1 // k for k in (n, i)])
        except ZeroDivisionError:
            continue
    return log


@case([], 1)
@case([], 0)
def managers(log, n):
    with Recorder(log, swallow=True) as same, Recorder(log):
        same.append(1 // n)
    with contextlib.nullcontext(3) as three:
        return three // n


@case(1)
@case(0)
def raising(n):
    if n:
        raise ValueError(n) from KeyError(n)
    return n.missing


@case([1, 2])
@case(3)
def matching(subject):
    fallback = "other"
    match subject:
        case [a, b]:
            return a + b
    return fallback


@case(1, 2, 3)
def variadic(a, /, *rest, key=None, **more):
    return a, rest, key, more


@case(1)
def looks_at_its_frame(a):
    b = 2
    get = lambda: b  # noqa: E731
    return sorted((name, value) for name, value in locals().items() if name != "get")


def compiled(source, name="f"):
    """Return a function from its source, which pytest's rewriting does not reach."""
    namespace = {}
    exec(compile(source, "<sample>", "exec"), namespace)
    return namespace[name]


CASES += [(compiled("def f(n):\n assert n, 'no'\n return n"), (n,)) for n in (0, 1)]


def code_objects(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


@functools.cache
def library_code():
    """Return the code objects of some modules of the standard library."""
    root = Path(sysconfig.get_path("stdlib"))
    names = ["argparse", "dataclasses", "difflib", "statistics", "tarfile", "asyncio/base_events"]
    with warnings.catch_warnings(action="ignore"):
        modules = [compile((root / f"{name}.py").read_bytes(), name, "exec") for name in names]
    return [code for module in modules for code in code_objects(module)]
