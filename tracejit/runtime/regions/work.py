"""Estimating what CPython and NumPy spend on some instructions, without running or tracing them.

The instructions are followed once, in order, on the frame's real values. All that matters of a
value is whether it is an array, and its shape: `u[i]` costs little, and `u * 2` a lot if `u` is
large. Inner loops and the user's callees count for themselves. None of the user's code runs, and a
wrong guess costs only speed.
"""

from __future__ import annotations

import contextlib
import math
import operator
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

from tracejit import tuning
from tracejit.frontend.bytecode import stack
from tracejit.frontend.bytecode.instructions import Instruction, Opcode, stack_effect
from tracejit.frontend.bytecode.translate import listing

#: Nanoseconds of an instruction, of an operation on NumPy's scalars, and of a call of NumPy.
_STEP, _SCALAR, _CALL = 12, 70, 700
#: What a function of NumPy's adds if it is written in Python, as `np.sum` and `np.roll` are.
_WRAPPER = 2_500
#: These take many steps in Python before they reach a compiled routine, and add this much more.
_LONG_WRAPPER = 15_000
_LONG_WRAPPERS = frozenset({
    "median", "percentile", "quantile", "nanmedian", "nanpercentile", "nanquantile", "cov",
    "corrcoef", "polyfit", "histogram2d", "lstsq", "pinv", "qr", "multivariate_normal",
    "solve_banded", "solve_triangular", "cho_solve", "lu_solve", "piecewise", "apply_along_axis",
    "logsumexp", "softmax", "log_softmax",
})  # fmt: skip
#: What a method of a distribution of `scipy.stats` adds, and what freezing one does.
_DISTRIBUTION, _FREEZING = 40_000, 300_000
#: For each element, in a function that calls the user's code for each element or row.
_MAPPED_ELEMENT = {"vectorize": 150, "apply_along_axis": 30}
#: A generator expression has no counters, and is taken to give so many items.
_ITEMS = 8
#: Nanoseconds for each element of an operator, and of a function such as `np.exp`.
_OPERATOR_ELEMENT, _FUNCTION_ELEMENT = 1, 3
#: NumPy's functions that make an array of a given size, with the position of that argument.
_MAKERS = {
    **dict.fromkeys(("zeros", "ones", "empty", "full", "random", "standard_normal"), 0),
    **dict.fromkeys(("arange", "permutation", "rand", "randn"), 0),
    **dict.fromkeys(("exponential", "poisson", "choice"), 1),
    **dict.fromkeys(("normal", "uniform", "integers", "randint", "binomial", "linspace"), 2),
}
UNKNOWN = object()


class Shape(tuple[int, ...]):
    """Stands for an array. With no axes, it stands for one of NumPy's scalars."""


class Vectorized:
    """Stands for what `np.vectorize` returns."""


class Method:
    """An attribute that only the user's or NumPy's code could look up."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name


def estimate(
    code: types.CodeType,
    indices: Iterable[int],
    variables: Mapping[str, Any],
    namespace: dict[str, Any],
) -> int:
    """The nanoseconds that these instructions take, in a frame with these variables and globals."""
    return follow(code, indices, variables, namespace).work


def follow(
    code: types.CodeType,
    indices: Iterable[int],
    variables: Mapping[str, Any],
    namespace: dict[str, Any],
) -> Machine:
    machine = Machine(variables, namespace)
    machine.run(code, indices)
    return machine


def _seen(value: Any) -> Any:
    numpy = sys.modules.get("numpy")
    if (array := getattr(numpy, "ndarray", None)) and issubclass(type(value), array):
        return Shape(array.shape.__get__(value))
    return Shape() if issubclass(type(value), getattr(numpy, "generic", ())) else value


def _largest(values: Iterable[Any]) -> Shape | None:
    parts = (y for x in values for y in (x[:8] if type(x) in (tuple, list) else (x,)))
    return max((x for x in map(_seen, parts) if type(x) is Shape), key=math.prod, default=None)


def _attribute(owner: Any, name: str) -> Any:
    if type(owner) is Shape:
        known = {"shape": tuple(owner), "size": math.prod(owner), "T": owner, "real": owner}
        return known.get(name, Method(owner, name))
    held = next((vars(x)[name] for x in type(owner).__mro__ if name in vars(x)), None)
    with contextlib.suppress(AttributeError, KeyError):
        if type(held) is types.MemberDescriptorType:
            return held.__get__(owner)
        if not any(type(vars(x).get("__dict__")) is property for x in type(owner).__mro__):
            return object.__getattribute__(owner, "__dict__")[name]
    return Method(owner, name)


def _item(container: Any, key: Any) -> Any:
    if type(container) is Shape:
        keys = key if type(key) is tuple else (key,)
        if indexed := _largest(keys):
            return indexed
        kept = [n for n, x in zip(container, keys, strict=False) if type(x) is slice or x is ...]
        return Shape((*kept, *container[sum(x is not None for x in keys) :]))
    if type(container) in (list, tuple) and container:
        is_known = type(key) is int and -len(container) <= key < len(container)
        return container if type(key) is slice else container[key if is_known else 0]
    if type(container) is dict and container:
        few = list(zip(container.items(), range(32), strict=False))
        named = (x for (k, x), _ in few if type(k) is str and type(key) is str and k == key)
        return next(named, few[0][0][1])
    return UNKNOWN


class Machine:
    """Follows instructions on real values and on guesses, and adds up their `work`."""

    def __init__(self, variables: Mapping[str, Any], namespace: dict[str, Any]) -> None:
        self._real, self.namespace = variables, namespace
        #: Guesses for the variables that have no real value yet.
        self._guessed: dict[str, Any] = {}
        self.stack: list[Any] = []
        self.work = 0
        #: The part of it on arrays that are too long for the object compiler's registers.
        self.bulk_work = 0

    def run(self, code: types.CodeType, indices: Iterable[int]) -> None:
        instructions, shapes = listing(code).instructions, stack.shapes(code)
        for index in indices:
            depth, slots = len(shapes.get(index, ())), self.stack
            slots[:] = (slots + [UNKNOWN] * depth)[:depth]  # The previous one may have been a jump.
            if instructions[index].opcode is not Opcode.UNSUPPORTED and index in shapes:
                self._step(instructions[index])

    def _step(self, at: Instruction) -> None:
        self.work += _STEP
        opcode, arg, slots = at.opcode, at.arg, self.stack
        if opcode is Opcode.SWAP:
            slots[-1], slots[-arg] = slots[-arg], slots[-1]
        elif opcode is Opcode.COPY:
            slots.append(slots[-arg])
        else:
            pops, pushes = stack_effect(at)
            operands = slots[len(slots) - pops :]
            slots[len(slots) - pops :] = [_seen(self.result(opcode, arg, operands))] * pushes

    def result(self, opcode: Opcode, arg: Any, operands: list[Any]) -> Any:
        match opcode:
            case Opcode.CONST:
                if type(arg) is types.CodeType and arg.co_name == "<genexpr>":
                    before, outer, self.stack = self.work, self.stack, []
                    self.run(arg, range(len(listing(arg).instructions)))
                    self.work, self.stack = before + _ITEMS * (self.work - before), outer
                return arg
            case Opcode.NULL:
                return None
            case Opcode.LOAD_LOCAL | Opcode.LOAD_CELL | Opcode.LOAD_GLOBAL:
                scope = self.namespace if opcode is Opcode.LOAD_GLOBAL else self._real
                return scope[arg] if arg in scope else self._guessed.get(arg, UNKNOWN)
            case Opcode.STORE_LOCAL | Opcode.STORE_CELL | Opcode.STORE_GLOBAL:
                self._guessed[arg] = operands[0]
            case Opcode.LOAD_ATTR:
                return _attribute(operands[0], arg)
            case Opcode.BUILD if arg[0] in (tuple, list):
                return tuple(operands)
            case Opcode.UNPACK:
                return _item(operands[0], 0)
            case Opcode.STORE_ITEM if type(operands[1]) is Shape:
                self.count(_item(*operands[1:]), _OPERATOR_ELEMENT)
            case Opcode.APPLY:
                return self._apply(arg[0], operands)
            case Opcode.CALL:
                callee = operands[1] if operands[0] is None else operands[0]
                return self.call(callee, operands[2:], arg[1])
        return UNKNOWN

    def count(self, shape: Shape | None, each: int) -> Any:
        if shape is None:
            return UNKNOWN
        size = math.prod(shape)
        self.work += (work := _CALL + each * size if shape else _SCALAR)
        self.bulk_work += work * (size > tuning.LONGEST_VECTOR)
        return shape

    def _apply(self, function: Any, operands: list[Any]) -> Any:
        if function is slice:
            return slice(None)
        if function is operator.getitem:
            self.work += _SCALAR * (type(operands[0]) is Shape)
            return _item(*operands)
        if function in (iter, operator.is_, operator.is_not):
            return UNKNOWN
        self._count_sparse(operands)
        return self.count(_largest(x for x in operands if type(x) is Shape), _OPERATOR_ELEMENT)

    def _count_sparse(self, operands: list[Any]) -> None:
        for matrix in (x for x in operands if _module_of(type(x)).startswith("scipy.sparse")):
            self.work += _WRAPPER
            self.count(_largest([_attribute(matrix, "data")]), _OPERATOR_ELEMENT)

    def call(self, callee: Any, given: list[Any], keywords: tuple[str, ...]) -> Any:
        kind = type(callee.owner if type(callee) is Method else callee)
        if kind is Vectorized or (is_numeric(kind) and kind.__name__ == "vectorize"):
            return self.count(_largest(given), _MAPPED_ELEMENT["vectorize"])
        if _module_of(kind).startswith("scipy.stats"):
            self.work += _DISTRIBUTION if type(callee) is Method else _FREEZING
        if type(callee) is Method:
            name, given = callee.name, [callee.owner, *given]
            is_numpys = type(callee.owner) is Shape or is_numeric(type(callee.owner))
        elif callee is UNKNOWN:  # A builtin, such as `len`.
            return _item(tuple(given[0]), 0) if given and type(given[0]) is Shape else UNKNOWN
        else:
            is_numpys = is_numeric(callee) or is_numeric(type(callee))
            name = getattr(callee, "__name__", "") if is_numpys else ""
        if not is_numpys:
            return _largest(given) or UNKNOWN
        is_wrapper = "Dispatcher" in type(callee).__name__ or type(callee) is types.FunctionType
        self.work += _CALL + _WRAPPER * (is_wrapper or name in ("mean", "std", "var", "choice"))
        self.work += _LONG_WRAPPER * (name in _LONG_WRAPPERS)
        self._count_sparse(given)
        if name == "vectorize":
            return Vectorized()
        if name in _MAKERS:
            place = _MAKERS[name] + (type(callee) is Method)
            sizes = given[keywords.index("size") - len(keywords) :] if "size" in keywords else None
            sizes = sizes or given[place:]
            sizes = sizes if name.startswith("rand") else sizes[:1]
            axes = [n for x in sizes for n in (x if type(x) is tuple else (x,)) if type(n) is int]
            return self.count(Shape(max(n, 0) for n in axes), _FUNCTION_ELEMENT)
        return self.count(_largest(given), _MAPPED_ELEMENT.get(name, _FUNCTION_ELEMENT))


def _module_of(cls: type) -> str:
    module = type.__dict__["__module__"].__get__(cls)
    return module if type(module) is str else ""


def is_numeric(thing: Any) -> bool:
    """Whether a function or a class is NumPy's or SciPy's."""
    if type(thing) is types.BuiltinFunctionType and not thing.__module__:
        thing = type(thing.__self__)
    if type(thing) is types.MethodType:
        thing = type(thing.__self__)
    module = None
    if issubclass(type(thing), type):
        module = _module_of(thing)
    elif type(thing) in (types.FunctionType, types.BuiltinFunctionType):
        module = thing.__module__
    elif type(thing).__name__ == "cython_function_or_method":
        return True
    return type(module) is str and module.partition(".")[0] in ("numpy", "scipy")
