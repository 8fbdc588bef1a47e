"""Random numbers from Python's generator and NumPy's, one or a small array at a time.

NumPy's come from the samplers that kernels use, so the stream is unchanged.
"""

from __future__ import annotations

import math
import random
from typing import Any

from numpy.random import Generator, RandomState

from tracejit import tuning
from tracejit.backend import samplers
from tracejit.backend.abi import layouts
from tracejit.backend.builder import Reg
from tracejit.backend.native.draws import PREFIX, SAMPLERS
from tracejit.frontend.calls.draws import parameters
from tracejit.frontend.calls.draws.parameters import PARAMETERS, SYNONYMS, Parameter
from tracejit.frontend.calls.draws.sampling import INTEGER_METHOD, LONG
from tracejit.objects.composites import conversions
from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.narrowing import as_number, class_of, resolve
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import FLOAT, INT, NP_FLOAT, NP_INT
from tracejit.objects.model.values import Call, Const, Num, Outcome, Value, is_none
from tracejit.objects.native import access
from tracejit.objects.native.access import Memory, read
from tracejit.objects.native.arithmetic import is_finite, ordered
from tracejit.objects.native.generator_layout import lock_layout
from tracejit.objects.operations import generic, integers, lists, numbers, small_arrays, vectors
from tracejit.objects.operations.registry import intrinsic
from tracejit.objects.operations.views import view_of

#: By the id of each method: its class and its name.
_METHODS = {
    id(vars(cls)[name]): (cls, name)
    for cls in (Generator, RandomState)
    for name in (*PARAMETERS, *SYNONYMS)
    if name in vars(cls)
}
_INVALID = "a distribution's parameter is out of range"


def _register_draw(method: Any, result: kinds.Kind) -> None:
    @intrinsic(method)
    def draw(p: Path, generator: Value, *args: Value) -> Outcome:
        if narrowing.class_of(p, generator) is not random.Random:
            return None
        if any(narrowing.class_of(p, x) is not int for x in args):
            return None
        return generic.quietly(p, method, [generator, *args], p.shape("result").add(result))


_register_draw(random.Random.random, kinds.FLOAT)
_register_draw(random.Random.getrandbits, kinds.INT)


def _real(p: Path, parameter: Parameter, number: Num) -> Reg:
    reg = numbers.to_float(p, number)
    is_valid = is_finite(reg)
    if parameter.least is not None:
        has_no_sign = p.fn.icmp("sge", p.fn.convert("bitcast", reg, "i64"), 0)
        is_valid &= has_no_sign & ordered("oge", reg, float(parameter.least))
    p.require(is_valid & ordered("ole", reg, parameter.most or math.inf), _INVALID)
    return reg


def _arguments(p: Path, cls: Any, name: str, given: list[Value]) -> list[Reg] | None:
    """The sampler's, after the checks that NumPy makes."""
    fn, is_integer = p.fn, name == INTEGER_METHOD[cls]
    if is_integer and is_none(given[1]):
        given = [Const(0), given[0]]
    regs = []
    for parameter, value in zip(PARAMETERS[name], given, strict=True):
        number, is_whole = as_number(p, value), is_integer or parameter.is_whole
        if number is None or number.reg.elem == "i1" or (is_whole and number.reg.is_float):
            return None
        regs.append(integers.narrow(p, number) if is_whole else _real(p, parameter, number))
        if parameter.is_whole:
            p.require(fn.icmp("sge", regs[-1], 0), _INVALID)
    if is_integer:
        p.require(fn.icmp("slt", *regs), _INVALID)
    if name == "uniform":
        _real(p, Parameter("width", least=0), Num(FLOAT, regs[1] - regs[0]))
    return regs


def _require_free(p: Path, cls: Any, generator: Reg) -> None:
    layout, fn, why = lock_layout(cls), p.fn, "another thread is drawing from the generator"
    assert layout is not None
    lock = read(generator, layout.offset, "ptr", Memory.HEAD)
    p.require(fn.icmp("eq", access.class_of(lock), p.constant(layout.cls)), why)
    for offset in layout.marks:
        p.require(fn.icmp("eq", fn.load(fn.offset(lock, offset), "i64"), 0), why)


def _draw(
    p: Path, cls: Any, name: str, generator: Value, given: list[Value], size: Value
) -> Outcome:
    symbol, count = f"{PREFIX}{cls.__name__}.{name}", 1
    if not is_none(size):
        number = as_number(p, size)
        count = int(number.reg.constant or 0) if number and number.kind is INT else 0
    if not 0 < count <= tuning.SMALL_ARRAY or not samplers.is_available(symbol):
        return None
    elem = SAMPLERS[symbol][2].returns
    if elem == "i64" and cls is RandomState and LONG.bits < 64:
        return None
    if (regs := _arguments(p, cls, name, given)) is None:
        return None
    _require_free(p, cls, reg := boxing.real(p, generator).reg)
    kind = NP_INT if elem == "i64" else NP_FLOAT
    vectors.note_saving(p)
    if count > tuning.LONGEST_VECTOR:
        made = boxing.real(p, small_arrays.new_array(p, kind, [p.word(count)]).whole)
        data = read(made.reg, layouts.ARRAY_DATA, "ptr", Memory.SIZE)
        p.fn.call(symbol, "void", reg, data, p.word(count), *regs)
        p.effect()
        return made
    p.fn.call(symbol, "void", reg, p.fn.buffer(0), p.word(count), *regs)
    p.effect()
    drawn = [p.fn.load(p.fn.buffer(k), elem) for k in range(count)]
    if not is_none(size):
        return vectors.new_vector(p, [Num(kind, x) for x in drawn])
    return Num(NP_INT if name == "integers" else INT if elem == "i64" else FLOAT, drawn[0])


def _choice(p: Path, cls: Any, generator: Value, options: Value, chances: Value) -> Outcome:
    view = view_of(p, options)
    is_own = class_of(p, options) is int or (view is not None and view.rank == 1)
    listed = Const(None) if is_own else lists.class_of_numbers(p, options)
    if listed is None or not parameters.chooses_as_we_do(cls):
        return None
    method = Const(vars(cls)["choice"])
    if is_none(chances):
        integer = Const(vars(cls)[INTEGER_METHOD[cls]])
        return Call(Const(conversions.choice), [method, integer, generator, options, listed])
    view = view_of(p, chances)
    if class_of(p, chances) not in (list, tuple) and (view is None or view.rank != 1):
        return None
    operands = [method, Const(vars(cls)["random"]), generator, options, listed, chances]
    return Call(Const(conversions.weighted_choice), operands)


def through(p: Path, call: Call) -> Outcome:
    """The result of calling a method of one of NumPy's generators, or a call that gives it."""
    found = _METHODS.get(id(call.function.value)) if type(call.function) is Const else None
    if found is None or p.failures or p.is_catching or len(call.args) == len(call.keywords):
        return None
    (cls, name), (generator, *args) = found, [resolve(p, x) for x in call.args]
    split = len(args) - len(call.keywords)
    given = parameters.bind(name, args[:split], dict(zip(call.keywords, args[split:], strict=True)))
    if given is None or class_of(p, generator) is not cls or lock_layout(cls) is None:
        return None
    if type(given["size"]) is tuple:  # The arguments of `rand` are lengths.
        given["size"] = given["size"][0] if len(given["size"]) == 1 else ...
    values = {key: x if isinstance(x, Value) else Const(x) for key, x in given.items()}
    size = values.pop("size")
    if name == "choice":
        chances = values.get("p", Const(None))
        return _choice(p, cls, generator, values["a"], chances) if is_none(size) else None
    return _draw(p, cls, SYNONYMS.get(name, name), generator, list(values.values()), size)
