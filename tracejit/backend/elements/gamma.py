"""`math.gamma` and `math.lgamma`, by Lanczos's approximation with CPython's parameters.

CPython does not use the C library's versions, which differ from its own by many ULP near the zeros
of `lgamma`. So these round where it does, and call the same `exp`, `log` and `pow`. They give NaN
or an infinity wherever Python raises, and the check of the result then exits.
"""

from __future__ import annotations

from collections.abc import Callable

from tracejit.backend.builder import Function, Module, Reg
from tracejit.ir.ops import Fn
from tracejit.ir.originals import math

_G = 6.024680040776729583740234375
#: The rational function's coefficients, from the constant term up.
_NUMERATOR = (
    23531376880.410759688572007674, 42919803642.649098768957899047, 35711959237.355668049440185452,
    17921034426.037209699919755754, 6039542586.3520280050642916443, 1439720407.3117216736632230728,
    248874557.86205415651146038641, 31426415.585400194380614231628, 2876370.6289353724412254090516,
    186056.26539522349504029498972, 8071.6720023658162106380029023, 210.82427775157934587250973392,
    2.5066282746310002701649081771,
)  # fmt: skip
_DENOMINATOR = (
    0, 39916800, 120543840, 150917976, 105258076, 45995730, 13339535, 2637558, 357423, 32670, 1925,
    66, 1,
)  # fmt: skip
#: Below this, the function is 1 / x. Above its inverse, the rational function is constant.
_TINY = 1e-20
#: Up to this, the factorials are exact.
_LAST_EXACT = 23


def _libm(name: str, *args: Reg) -> Reg:
    return args[0].fn.call(name, "double", *args)


def _branch(condition: Reg, yes: Callable[[], Reg], no: Callable[[], Reg]) -> Reg:
    fn = condition.fn
    result = fn.alloca("double")
    for taken, compute in ((condition, yes), (~condition, no)):
        with fn.when(taken):
            fn.store(compute(), result)
    return fn.load(result, "double")


def _ratio(x: Reg, step: Callable[[Reg], Reg], direction: int) -> Reg:
    """The rational function, by Horner's rule from one end or the other."""
    sums = []
    for coefficients in (_NUMERATOR, _DENOMINATOR):
        first, *rest = coefficients[::direction]
        total = x.like(float(first))
        for coefficient in rest:
            total = step(total) + float(coefficient)
        sums.append(total)
    return sums[0] / sums[1]


def _by_products(x: Reg) -> Reg:
    return _ratio(x, lambda total: total * x, -1)


def _lanczos_sum(x: Reg) -> Reg:
    is_small = x.fn.fcmp("olt", x, 5.0)
    return _branch(is_small, lambda: _by_products(x), lambda: _ratio(x, lambda y: y / x, 1))


def _sin_pi(x: Reg) -> Reg:
    """`sin(pi * x)` of a positive number, from the nearest multiple of a half."""
    fn, turn = x.fn, _libm("fmod", x, x.like(2.0))
    halves = fn.intrinsic("round", 2.0 * turn)
    angle = math.pi * (turn - 0.5 * halves)
    is_odd = fn.fcmp("oeq", fn.intrinsic("fabs", halves - 2.0), 1.0)
    found = _branch(is_odd, lambda: _libm("cos", angle), lambda: _libm("sin", angle))
    return fn.select(fn.fcmp("oge", halves, 2.0) & fn.fcmp("ole", halves, 3.0), -found, found)


def _return_if(condition: Reg, compute: Callable[[], Reg]) -> None:
    with condition.fn.when(condition, rare=True):
        condition.fn.ret(compute())


def _is_whole(x: Reg) -> Reg:
    return x.fn.fcmp("oeq", x.fn.intrinsic("floor", x), x)


def _lgamma(fn: Function, x: Reg) -> Reg:
    size = fn.intrinsic("fabs", x)

    def from_sum(total: Reg) -> Reg:
        return _libm("log", total) - _G + (size - 0.5) * (_libm("log", size + _G - 0.5) - 1.0)

    def reflected() -> Reg:
        sine = _libm("log", fn.intrinsic("fabs", _sin_pi(size)))
        return math.log(math.pi) - sine - _libm("log", size) - from_sum(_lanczos_sum(size))

    _return_if(fn.fcmp("ueq", size, math.inf), lambda: size)
    is_special = fn.fcmp("ole", x, 2.0) & _is_whole(x)
    _return_if(is_special, lambda: fn.select(fn.fcmp("ogt", x, 0.0), x.like(0.0), math.nan))
    _return_if(fn.fcmp("olt", size, _TINY), lambda: -_libm("log", size))
    _return_if(fn.fcmp("olt", x, 0.0), reflected)
    # From 5 up CPython divides, which takes twice as long. No terms cancel there.
    return from_sum(_by_products(fn.select(fn.fcmp("olt", x, 1 / _TINY), x, 1 / _TINY)))


def _factorial_below(fn: Function, x: Reg) -> Reg:
    product = fn.variable(x.like(1.0))
    with fn.count(fn.const("i64", 2), fn.convert("fptosi", x, "i64")) as factor:
        fn.store(fn.load(product, "double") * fn.convert("sitofp", factor, "double"), product)
    return fn.load(product, "double")


def _gamma(fn: Function, x: Reg) -> Reg:
    size, is_negative = fn.intrinsic("fabs", x), fn.fcmp("olt", x, 0.0)
    is_pole = fn.fcmp("ole", x, 0.0) & _is_whole(x)
    _return_if(is_pole | fn.fcmp("ugt", size, 200.0), lambda: x.like(math.nan))
    _return_if(_is_whole(x) & fn.fcmp("ole", x, _LAST_EXACT), lambda: _factorial_below(fn, x))
    _return_if(fn.fcmp("olt", size, _TINY), lambda: 1.0 / x)
    shift = _G - 0.5
    y = size + shift
    # `error` makes up for the rounding of `y`.
    lost = fn.select(fn.fcmp("ogt", size, shift), y - size - shift, y - shift - size)
    error, total, growth = lost * _G / y, _lanczos_sum(size), _libm("exp", y)
    # A large power is applied in two halves, so that it does not overflow by itself.
    is_halved = fn.fcmp("oge", size, 140.0)
    power = _libm("pow", y, fn.select(is_halved, size / 2.0 - 0.25, size - 0.5))
    again = fn.select(is_halved, power, 1.0)

    def reflected() -> Reg:
        found = -math.pi / _sin_pi(size) / size * growth / total
        return (found - error * found) / power / again

    _return_if(is_negative, reflected)
    found = total / growth
    return (found + error * found) * power * again


BODIES = {Fn.GAMMA: _gamma, Fn.LGAMMA: _lgamma}


def function_for(module: Module, op: Fn) -> str:
    """The name of the module's one function that computes `op` of a double."""
    name = f"math.{op}"
    if name not in module.functions:
        fn = module.function(name, "double", ["double"])
        fn.attributes += ["noinline", "memory(inaccessiblemem: readwrite)"]
        fn.ret(BODIES[op](fn, fn.parameters[0]))
    return name
