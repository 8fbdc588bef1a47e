"""One function for each method of a random generator that a kernel can call.

`tj_draw.Generator.normal(ptr generator, double loc, double scale)` and the rest take valid
arguments, in the method's order, from a caller that holds the generator's lock, or for Python's
own the GIL. They leave the floating-point flags alone. `backend/samplers.py` checks them against
the methods.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from tracejit.backend.builder import Module, Reg
from tracejit.backend.support import twister

_HEAD = object.__basicsize__
#: Where each class keeps its state, which for NumPy's is a `bitgen_t`.
STATE = {"Generator": _HEAD + 8, "RandomState": _HEAD + 16, "Random": _HEAD}
#: From a `RandomState`'s `bitgen_t`: a pointer back to it, an int that says whether the second of
#: a pair of normal numbers is waiting, and that number.
BACK_POINTER, _HAS_SPARE, _SPARE = 40, 48, 56
#: Room for a `binomial_t`.
_BINOMIAL_WORDS = 32
#: These only shift and scale a modest number. Setting the flags aside would double their cost.
_SCALED, _CANNOT_OVERFLOW = ("uniform", "normal", "exponential"), 1e300
_REAL, _WHOLE = "double", "i64"


class Sampler(NamedTuple):
    #: From the state and the arguments.
    draw: Callable[..., Reg]
    parameters: tuple[str, ...] = ()
    returns: str = _REAL


def _numpys(name: str, count: int = 0, returns: str = _REAL) -> Sampler:
    def draw(bitgen: Reg, *args: Reg) -> Reg:
        return bitgen.fn.call(f"random.{name}", returns, bitgen, *args)

    return Sampler(draw, (_REAL,) * count, returns)


_UNIT = _numpys("standard_uniform")


def _uniform(bitgen: Reg, low: Reg, high: Reg) -> Reg:
    return bitgen.fn.call("random.uniform", _REAL, bitgen, low, high - low)


def _bounded(is_masked: bool) -> Sampler:
    def draw(bitgen: Reg, low: Reg, high: Reg) -> Reg:
        fn, result = bitgen.fn, bitgen.fn.alloca(_WHOLE)
        span, flag = fn.binary("sub", fn.binary("sub", high, 1), low), fn.const("i32", is_masked)
        fn.call("random.bounded_uint64_fill", "void", bitgen, low, span, low.like(1), flag, result)
        return fn.load(result, _WHOLE)

    return Sampler(draw, (_WHOLE, _WHOLE), _WHOLE)


def _binomial(bitgen: Reg, count: Reg, chance: Reg) -> Reg:
    fn = bitgen.fn
    fn.store(count.like(0), nothing_set_up := fn.alloca(_WHOLE, count=_BINOMIAL_WORDS))
    return fn.call("random.binomial", _WHOLE, bitgen, chance, count, nothing_set_up)


def _polar_normal(bitgen: Reg) -> Reg:
    """Marsaglia's method makes two numbers at a time. NumPy does not export its own."""
    fn, result = bitgen.fn, bitgen.fn.alloca(_REAL)
    has_spare, spare = fn.offset(bitgen, _HAS_SPARE), fn.offset(bitgen, _SPARE)
    is_empty = fn.icmp("eq", fn.load(has_spare, "i32"), 0)
    fn.store(fn.load(spare, _REAL), result)
    fn.store(fn.const(_REAL, 0), spare)
    with fn.when(is_empty):
        fn.begin(again := fn.label())
        x, y = (2.0 * _UNIT.draw(bitgen) - 1.0 for _ in "xy")
        square = x * x + y * y
        is_inside = fn.fcmp("olt", square, 1.0) & fn.fcmp("one", square, 0.0)
        fn.branch(is_inside, inside := fn.label(), again)
        fn.begin(inside)
        factor = fn.intrinsic("sqrt", -2.0 * fn.call("log", _REAL, square) / square)
        fn.store(factor * x, spare)
        fn.store(factor * y, result)
    fn.store(fn.convert("zext", is_empty, "i32"), has_spare)
    return fn.load(result, _REAL)


def _inverted_exponential(state: Reg, unit: Callable[[Reg], Reg] = _UNIT.draw) -> Reg:
    return -state.fn.call("log", _REAL, 1.0 - unit(state))


_BOTH = {
    "random": _UNIT,
    "uniform": Sampler(_uniform, (_REAL, _REAL)),
    "poisson": _numpys("poisson", 1, _WHOLE),
}
_METHODS = {
    "Generator": {
        **_BOTH,
        **{name: _numpys(name) for name in ("standard_normal", "standard_exponential")},
        **{name: _numpys(name, 2) for name in ("normal", "lognormal", "gamma", "beta")},
        "exponential": _numpys("exponential", 1),
        "integers": _bounded(is_masked=False),
        "binomial": Sampler(_binomial, (_WHOLE, _REAL), _WHOLE),
    },
    "RandomState": {
        **_BOTH,
        "standard_normal": Sampler(_polar_normal),
        "standard_exponential": Sampler(_inverted_exponential),
        "normal": Sampler(lambda x, loc, scale: loc + scale * _polar_normal(x), (_REAL, _REAL)),
        "exponential": Sampler(lambda x, scale: scale * _inverted_exponential(x), (_REAL,)),
        "randint": _bounded(is_masked=True),
    },
    "Random": {
        "random": Sampler(twister.unit),
        "uniform": Sampler(lambda x, a, b: a + (b - a) * twister.unit(x), (_REAL, _REAL)),
        "expovariate": Sampler(
            lambda x, rate: _inverted_exponential(x, twister.unit) / rate, (_REAL,)
        ),
        "randrange": Sampler(twister.between, (_WHOLE, _WHOLE), _WHOLE),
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
        fn = module.function(symbol, sampler.returns, ["ptr", *sampler.parameters], public=True)
        generator, *args = fn.parameters
        state = fn.offset(generator, STATE[owner])
        if _REAL not in sampler.parameters:
            fn.ret(sampler.draw(state, *args))
            continue
        if name in _SCALED:
            modest = (fn.fcmp("olt", fn.intrinsic("fabs", x), _CANNOT_OVERFLOW) for x in args)
            with fn.when(functools.reduce(operator.and_, modest)):
                fn.ret(sampler.draw(state, *args))
        earlier = fn.call("tj_take_flags", "i32")
        result = sampler.draw(state, *args)
        fn.emit(f'call void asm sideeffect "", "X"({result})')  # It is computed by now.
        fn.call("tj_take_flags", "i32")
        fn.call("tj_raise_flags", "void", earlier)
        fn.ret(result)
