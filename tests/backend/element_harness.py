"""Run element operations over arrays, and read the flags that each vector raised."""

import ctypes
from dataclasses import dataclass

import numpy as np

from tracejit.backend import elements, machine
from tracejit.backend.builder import Module
from tracejit.backend.elements.numpy_loop import reload, spill

FLAGS = 1 | 2 | 8
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5, ctypes.c_int64)


@dataclass(frozen=True)
class Case:
    """`emit(fn, *operands)` gives the result. `dtypes` are the operands' and the result's."""

    emit: object
    dtypes: tuple
    lanes: int


def applying(op, chars, lanes, *, literal=None, scalar=False):
    """A case for one op. `literal` stands in for its last operand."""
    dtypes = tuple(map(np.dtype, chars))

    def emit(fn, *args):
        if literal is not None:
            args = *args[:-1], elements.constant(fn, literal, dtypes[-2], lanes)
        return elements.apply(fn, op, dtypes, args, scalar=scalar)

    return Case(emit, dtypes, lanes)


def build(cases, features, *, flags=True):
    """A module with `case<i>(a, b, c, result, flags, count)` for each case."""
    module = Module(features)
    for number, case in enumerate(cases):
        fn = module.function(f"case{number}", "void", ["ptr"] * 5 + ["i64"], public=True)
        *inputs, output, raised, count = fn.parameters
        fn.call("tj_take_flags", "i32")
        with fn.count(count.like(0), count, case.lanes) as index:
            args = [
                reload(fn, fn.offset(pointer, index * dtype.itemsize), dtype, case.lanes)
                for pointer, dtype in zip(inputs, case.dtypes[:-1], strict=False)
            ]
            result = case.emit(fn, *args)
            spill(fn, result, fn.offset(output, index * case.dtypes[-1].itemsize))
            if flags:
                fn.store(fn.call("tj_take_flags", "i32"), fn.offset(raised, index, "i32"))
        fn.ret()
    return module


class Kernel:
    def __init__(self, case, loaded, name):
        self.case, self.loaded, self.function = case, loaded, _SIGNATURE(loaded[name])

    def __call__(self, *args):
        """The results, and the flags of each vector."""
        count, lanes = len(args[0]), self.case.lanes
        padded = -(-count // lanes) * lanes
        pairs = zip(args, self.case.dtypes[:-1], strict=True)
        inputs = [np.resize(np.asarray(arg, dtype), padded) for arg, dtype in pairs]
        result, flags = np.empty(padded, self.case.dtypes[-1]), np.zeros(padded, np.int32)
        addresses = [array.ctypes.data for array in inputs] + [None] * (3 - len(inputs))
        self.function(*addresses, result.ctypes.data, flags.ctypes.data, padded)
        return result[:count], flags[::lanes] & FLAGS

    def one_by_one(self, *args):
        """The result and the flags for each element, when it fills a vector."""
        result, flags = self(*(np.repeat(arg, self.case.lanes) for arg in args))
        return result[:: self.case.lanes], flags


def compiled(cases, features=None):
    loaded = machine.load(build(cases, machine.host_features() if features is None else features))
    return [Kernel(case, loaded, f"case{number}") for number, case in enumerate(cases)]


def reference(function, *args, length=32):
    """NumPy's result and flags for each element, when it fills an array."""
    results, flags = [], np.zeros(len(args[0]), np.int32)

    def record(kind, raised):
        flags[len(results)] |= raised & FLAGS

    rows = [np.repeat(arg, length).reshape(-1, length) for arg in args]
    with np.errstate(all="call", call=record):
        for operands in zip(*rows, strict=True):
            results.append(function(*operands)[0])
    return np.array(results), flags


def edge_values(dtype, *, few=False):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = [0, 1, -1, 2, 7, -7, info.min, info.max]
        values += [] if few else [3, -2, 8, 31, 32, 63, 64, 100, info.min + 1, info.max // 2 + 1]
        return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)
    info = np.finfo(dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1.0, -2.5, np.inf, np.nan]
        parts += [] if few else [-np.inf, info.max, -info.tiny]
        return np.array([complex(real, imag) for real in parts for imag in parts], dtype)
    values = [0.0, 1.0, 2.5, np.inf, np.nan]
    if not few:
        values += [0.1, 0.5, 1.5, 2, 3, 80, 88.5, 95, 700, 709.5, 730, 6e4, info.max, info.max / 3]
        values += [info.tiny, info.smallest_subnormal, np.sqrt(info.max), np.sqrt(info.tiny)]
    return np.array([*values, *(-value for value in values)], dtype)


def combinations(dtypes):
    few = len(dtypes) > 2
    grids = np.meshgrid(*(edge_values(dtype, few=few) for dtype in dtypes))
    return [grid.ravel() for grid in grids]


def differs(actual, expected, ulps=0, *, signed_zeros=True):
    """Where results disagree. Complex parts are measured against the larger of the two."""
    assert actual.dtype == expected.dtype
    if expected.dtype.kind in "biu":
        return actual != expected
    wrong = np.zeros(len(expected), bool)
    with np.errstate(all="ignore"):
        size = np.fmax(*(np.nan_to_num(abs(p), posinf=0) for p in (expected.real, expected.imag)))
        tolerance = ulps * np.spacing(np.minimum(size, np.finfo(size.dtype).max / 1.5))
        for ours, theirs in (actual.real, expected.real), (actual.imag, expected.imag):
            close = (ours == theirs) | (abs(ours - theirs) <= tolerance)
            if signed_zeros:
                close &= np.signbit(ours) == np.signbit(theirs)
            wrong |= ~(close | (np.isnan(ours) & np.isnan(theirs)))
    return wrong


def mismatches(kernel, args, expected, ulps=0, *, signed_zeros=True):
    """Describe a few elements whose value or flags differ from those of `reference`."""
    values, flags = expected
    actual, raised = kernel.one_by_one(*args)
    wrong = differs(actual, values, ulps, signed_zeros=signed_zeros) | (raised != flags)
    loop = "".join(dtype.char for dtype in kernel.case.dtypes)
    return [
        f"{loop} x{kernel.case.lanes} ({wrong.sum()} wrong) {[arg[i].item() for arg in args]}: "
        f"{actual[i]} flags {raised[i]}, expected {values[i]} flags {flags[i]}"
        for i in np.flatnonzero(wrong)[:3]
    ]
