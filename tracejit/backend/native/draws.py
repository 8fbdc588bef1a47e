"""One function for each method of a random generator that a kernel can call.

`void tj_draw.Generator.normal(ptr generator, ptr out, i64 count, double loc, double scale)` and
the rest take valid arguments, in the method's order. The caller holds the generator's lock, or for
Python's own the GIL. They leave the floating-point flags alone. `backend/samplers.py` checks them
against the methods.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from tracejit.backend.abi.layouts import OBJECT_HEAD
from tracejit.backend.builder import Module, Reg
from tracejit.backend.native import twister
from tracejit.tuning import MAX_DISTINCT_DRAWS

#: Where each class keeps its state, which for NumPy's is a `bitgen_t`.
STATE = {"Generator": OBJECT_HEAD + 8, "RandomState": OBJECT_HEAD + 16, "Random": OBJECT_HEAD}
#: The offset of `next_double` in a `bitgen_t`, whose first word is that function's argument.
_NEXT_DOUBLE = 24
#: From a `RandomState`'s `bitgen_t`: a pointer back to it, an int that says whether the second of
#: a pair of normal numbers is waiting, and that number.
BACK_POINTER, _HAS_SPARE, _SPARE = 40, 48, 56
#: Room for a `binomial_t`.
_BINOMIAL_WORDS = 32
#: These only shift and scale a modest number. Setting the flags aside would double their cost.
_SCALED, _CANNOT_OVERFLOW = ("uniform", "normal", "exponential"), 1e300
_REAL, _WHOLE = "double", "i64"


class Sampler(NamedTuple):
    #: Takes the state, the output, the count and the arguments.
    fill: Callable[..., None]
    parameters: tuple[str, ...]
    returns: str


def _each(draw: Callable[..., Reg], *parameters: str, returns: str = _REAL) -> Sampler:
    """Make a sampler from a function that draws one number, given the state and the arguments."""

    def fill(state: Reg, out: Reg, count: Reg, *args: Reg) -> None:
        with state.fn.count(count.like(0), count) as k:
            state.fn.store(draw(state, *args), state.fn.offset(out, k, returns))

    return Sampler(fill, parameters, returns)


def _numpys(name: str, reals: int = 0, returns: str = _REAL) -> Sampler:
    def draw(bitgen: Reg, *args: Reg) -> Reg:
        return bitgen.fn.call(f"random.{name}", returns, bitgen, *args)

    return _each(draw, *[_REAL] * reals, returns=returns)


def _unit(bitgen: Reg) -> Reg:
    fn = bitgen.fn
    return fn.call(fn.load(fn.offset(bitgen, _NEXT_DOUBLE), "ptr"), _REAL, fn.load(bitgen, "ptr"))


def _bounded(is_masked: bool) -> Sampler:
    def fill(bitgen: Reg, out: Reg, count: Reg, low: Reg, high: Reg) -> None:
        fn = bitgen.fn
        span, flag = fn.binary("sub", fn.binary("sub", high, 1), low), fn.const("i32", is_masked)
        fn.call("random.bounded_uint64_fill", "void", bitgen, low, span, count, flag, out)

    return Sampler(fill, (_WHOLE, _WHOLE), _WHOLE)


def _binomials(bitgen: Reg, out: Reg, count: Reg, trials: Reg, chance: Reg) -> None:
    fn = bitgen.fn
    fn.store(count.like(0), nothing_set_up := fn.alloca(_WHOLE, count=_BINOMIAL_WORDS))
    _numpys("binomial", 0, _WHOLE).fill(bitgen, out, count, chance, trials, nothing_set_up)


def _shuffle(out: Reg, count: Reg, up_to: Callable[[Reg], Reg]) -> None:
    """Fisher and Yates's shuffle, from the end. `up_to(i)` draws from 0 to `i`, inclusive."""
    fn = out.fn
    with fn.count(count.like(1), count) as done:
        last = count - done
        places = [fn.offset(out, k, _WHOLE) for k in (last, up_to(last))]
        for value, place in zip([fn.load(x, _WHOLE) for x in places], places[::-1], strict=True):
            fn.store(value, place)


def _permutation(bitgen: Reg, out: Reg, count: Reg) -> None:
    fn = bitgen.fn
    with fn.count(count.like(0), count) as k:
        fn.store(k, fn.offset(out, k, _WHOLE))
    _shuffle(out, count, lambda most: fn.call("random.interval", _WHOLE, bitgen, most))


def _distinct(bitgen: Reg, out: Reg, count: Reg, population: Reg) -> None:
    """Floyd's sample, shuffled. The numbers so far are in a hash set, with -1 for a free slot."""
    fn, zero = bitgen.fn, count.like(0)
    table, cursor = fn.alloca(_WHOLE, count=4 * MAX_DISTINCT_DRAWS), fn.alloca(_WHOLE)
    slots = 4 * count
    fn.call("memset", "ptr", table, fn.const("i32", -1), 8 * slots)

    def up_to(most: Reg) -> Reg:
        return fn.call(
            "random.bounded_uint64", _WHOLE, bitgen, zero, most, zero, fn.const("i32", 0)
        )

    def slot_for(number: Reg) -> Reg:
        fn.store(number, cursor)
        fn.begin(again := fn.label())
        fn.store((place := fn.binary("urem", fn.load(cursor, _WHOLE), slots)) + 1, cursor)
        held = fn.load(slot := fn.offset(table, place, _WHOLE), _WHOLE)
        fn.branch(fn.icmp("eq", held, -1) | fn.icmp("eq", held, number), found := fn.label(), again)
        fn.begin(found)
        return slot

    with fn.count(zero, count) as k:
        drawn = up_to(most := population - count + k)
        number = fn.select(fn.icmp("eq", fn.load(slot_for(drawn), _WHOLE), -1), drawn, most)
        fn.store(number, slot_for(number))
        fn.store(number, fn.offset(out, k, _WHOLE))
    _shuffle(out, count, up_to)


def _polar_normal(bitgen: Reg) -> Reg:
    """Marsaglia's method makes two numbers at a time. NumPy does not export its own."""
    fn, result = bitgen.fn, bitgen.fn.alloca(_REAL)
    has_spare, spare = fn.offset(bitgen, _HAS_SPARE), fn.offset(bitgen, _SPARE)
    is_empty = fn.icmp("eq", fn.load(has_spare, "i32"), 0)
    fn.store(fn.load(spare, _REAL), result)
    fn.store(fn.const(_REAL, 0), spare)
    with fn.when(is_empty):
        fn.begin(again := fn.label())
        x, y = (2.0 * _unit(bitgen) - 1.0 for _ in "xy")
        square = x * x + y * y
        is_inside = fn.fcmp("olt", square, 1.0) & fn.fcmp("one", square, 0.0)
        fn.branch(is_inside, inside := fn.label(), again)
        fn.begin(inside)
        factor = fn.intrinsic("sqrt", -2.0 * fn.call("log", _REAL, square) / square)
        fn.store(factor * x, spare)
        fn.store(factor * y, result)
    fn.store(fn.convert("zext", is_empty, "i32"), has_spare)
    return fn.load(result, _REAL)


def _inverted_exponential(state: Reg, unit: Callable[[Reg], Reg] = _unit) -> Reg:
    return -state.fn.call("log", _REAL, 1.0 - unit(state))


_BOTH = {
    "random": _each(_unit),
    "uniform": _each(lambda x, low, high: low + (high - low) * _unit(x), _REAL, _REAL),
    "permutation": Sampler(_permutation, (), _WHOLE),
    "poisson": _numpys("poisson", 1, _WHOLE),
}
_METHODS = {
    "Generator": {
        **_BOTH,
        **{name: _numpys(name) for name in ("standard_normal", "standard_exponential")},
        **{name: _numpys(name, 2) for name in ("normal", "lognormal", "gamma", "beta")},
        "exponential": _numpys("exponential", 1),
        "choice": Sampler(_distinct, (_WHOLE,), _WHOLE),
        "integers": _bounded(is_masked=False),
        "binomial": Sampler(_binomials, (_WHOLE, _REAL), _WHOLE),
    },
    "RandomState": {
        **_BOTH,
        "standard_normal": _each(_polar_normal),
        "standard_exponential": _each(_inverted_exponential),
        "normal": _each(lambda x, loc, scale: loc + scale * _polar_normal(x), _REAL, _REAL),
        "exponential": _each(lambda x, scale: scale * _inverted_exponential(x), _REAL),
        "randint": _bounded(is_masked=True),
    },
    "Random": {
        "random": _each(twister.unit),
        "uniform": _each(lambda x, a, b: a + (b - a) * twister.unit(x), _REAL, _REAL),
        "expovariate": _each(lambda x, rate: _inverted_exponential(x, twister.unit) / rate, _REAL),
        "randrange": _each(twister.between, _WHOLE, _WHOLE, returns=_WHOLE),
    },
}
PREFIX = "tj_draw."
#: By symbol: the class, the method and its sampler.
SAMPLERS = {
    f"{PREFIX}{cls}.{name}": (cls, name, sampler)
    for cls, methods in _METHODS.items()
    for name, sampler in methods.items()
}


def build(module: Module) -> None:
    for symbol, (owner, name, sampler) in SAMPLERS.items():
        parameters = ["ptr", "ptr", "i64", *sampler.parameters]
        fn = module.function(symbol, "void", parameters, public=True)
        generator, out, count, *args = fn.parameters
        fill = functools.partial(
            sampler.fill, fn.offset(generator, STATE[owner]), out, count, *args
        )
        if name in _SCALED:
            modest = (fn.fcmp("olt", fn.intrinsic("fabs", x), _CANNOT_OVERFLOW) for x in args)
            with fn.when(functools.reduce(operator.and_, modest)):
                fill()
                fn.ret()
        earlier = fn.call("tj_take_flags", "i32") if _REAL in sampler.parameters else None
        fill()
        if earlier is not None:
            fn.call("tj_take_flags", "i32")
            fn.call("tj_raise_flags", "void", earlier)
        fn.ret()
