"""A generated program, and the arguments that it is called with."""

from __future__ import annotations

import ctypes
import functools
import math
import mmap
from typing import NamedTuple

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Parameter(NamedTuple):
    name: str
    #: A NumPy dtype, or "int" or "float" for a Python number.
    dtype: str
    #: One letter for each axis: the size that it has.
    axes: str = ""
    #: "C", "F", "step", "reversed", "padded", or broadcast along the "first" or "last" axis.
    layout: str = "C"
    #: "whole", "real", "edges", or the letter of the size that it holds indices into.
    fill: str = "whole"


class Call(NamedTuple):
    n: int
    m: int
    k: int
    seed: int = 0
    #: How parameters of one dtype and rank share memory: "", "same" or "shifted".
    sharing: str = ""


class Program(NamedTuple):
    """`source` defines `f`, which returns what must be exact and what may be rounded."""

    source: str
    parameters: tuple[Parameter, ...]
    calls: tuple[Call, ...]

    def __repr__(self) -> str:
        parameters = "".join(f"Parameter{tuple(x)}, " for x in self.parameters)
        calls = "".join(f"Call{tuple(x)}, " for x in self.calls)
        return f'Program(\n"""\\\n{self.source}""",\n({parameters}),\n({calls}),\n)'


def guarded(count: int, dtype: np.dtype, at_end: bool) -> np.ndarray:
    """A vector with an inaccessible page directly after or before it."""
    page, size = mmap.PAGESIZE, count * dtype.itemsize
    inner = -(-max(size, 1) // page) * page
    memory = mmap.mmap(-1, inner + 2 * page)
    address = np.frombuffer(memory, np.uint8).ctypes.data
    for offset in (0, page + inner):
        if _libc.mprotect(address + offset, page, 0):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    return np.frombuffer(memory, dtype, count, page + (inner - size) * at_end)


# One program's worth: each of its calls is made several times.
@functools.lru_cache(32)
def _values(parameter: Parameter, count: int, call: Call) -> np.ndarray:
    rng = np.random.default_rng([call.seed, *parameter.name.encode()])
    dtype, fill = np.dtype(parameter.dtype), parameter.fill
    if len(fill) == 1:
        size = getattr(call, fill)
        values = rng.integers(-size * (call.seed % 2), max(size, 1), count)
        if count and call.seed % 7 == 3:
            values[count // 2] = size
        return values.astype(dtype)
    if dtype.kind == "b":
        return rng.random(count) < rng.choice([0.0, 0.1, 0.5, 0.5, 0.9, 1.0])
    values = rng.integers(0 if dtype.kind == "u" else -9, 10, count).astype(dtype)
    if dtype.kind == "c":
        values += 1j * rng.integers(-9, 10, count)
    if dtype.kind == "f" and fill != "whole":
        values = rng.uniform(-9, 9, count).astype(dtype)
    if fill == "edges" and dtype.kind != "c":
        if dtype.kind == "f":
            limits = np.finfo(dtype)
            edges = [0.0, -0.0, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal]
        else:
            limits = np.iinfo(dtype)
            edges = [0, 1, limits.min, limits.max, limits.max - 1, limits.max // 2 + 1]
        chosen = rng.random(count) < rng.choice([0.0, 0.02, 0.3])
        values[chosen] = rng.choice(np.array(edges, dtype), chosen.sum())
    return values


def _lay_out(memory: np.ndarray, shape: list[int], layout: str) -> np.ndarray:
    if layout == "step":
        memory = memory[::2]
    if layout == "padded":
        wider = [*shape[:-1], shape[-1] + 1]
        return memory[: math.prod(wider)].reshape(wider)[..., 1:]
    array = memory[: math.prod(shape)].reshape(shape, order="F" if layout == "F" else "C")
    if layout in ("first", "last"):
        return np.broadcast_to(array[:1] if layout == "first" else array[..., :1], shape)
    return array[::-1] if layout == "reversed" else array


def arguments(
    parameters: tuple[Parameter, ...], call: Call, may_end_a_page: bool = True
) -> tuple[dict, list[np.ndarray]]:
    """Fresh arguments by name, and all the memory behind them, gaps included."""
    values, memories = {}, {}
    for parameter in parameters:
        name, dtype, axes, layout, _ = parameter
        if not axes:
            number = _values(parameter, 1, call)[0]
            values[name] = number.item() if dtype in ("int", "float") else number
            continue
        shape = [getattr(call, axis) for axis in axes]
        count = math.prod(shape[:-1]) * (shape[-1] + (layout == "padded"))
        count = count * (1 + (layout == "step")) + (call.sharing == "shifted")
        key = (dtype, count) if call.sharing and len(parameter.fill) > 1 else name
        if key in memories:
            memory = memories[key][int(call.sharing == "shifted") :]
        else:
            at_end = may_end_a_page and call.seed % 3 > 0
            memory = memories[key] = guarded(count, np.dtype(dtype), at_end)
            memory[:] = _values(parameter, count, call)
        values[name] = _lay_out(memory, shape, layout)
    return values, list(memories.values())
