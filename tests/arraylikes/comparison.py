"""Running expressions over array-likes plainly and jitted, and comparing all that can be seen."""

import contextlib
import os
import sys
from unittest import mock

import numpy as np
from compiler_faults import logged_faults
from ops.comparison import outcome

import tracejit


def function_of(sources, names):
    """A function that returns the value of each source: statements, then an expression."""
    lines = [f"def run({', '.join(names)}):"]
    for k, source in enumerate(sources):
        *statements, last = source.split("; ")
        lines += [f"    {x}" for text in statements for x in text.split("\n")]
        lines.append(f"    result{k} = {last}")
    lines.append(f"    return ({''.join(f'result{k}, ' for k in range(len(sources)))})")
    return compiled("\n".join(lines))


def compiled(source):
    scope = {"np": np, "pd": sys.modules.get("pandas"), "xr": sys.modules.get("xarray")}
    exec(compile(source, "<cases>", "exec"), scope)
    return scope["run"]


def _parts(value):
    """What an array-like or a container consists of, by name, or None."""
    name = type(value).__name__
    if name == "MaskedArray":
        fill = value.copy().fill_value  # Reading a fill value sets it.
        flags = value.sharedmask, value.hardmask
        return {"data": value.data, "mask": value.mask, "fill": complex(fill), "flags": flags}
    if name == "Series":
        index = type(value.index), value.index.names, value.index.tolist()
        labels = {"index": index, "name": value.name, "attrs": value.attrs}
        return labels | {"dtype": str(value.dtype), "values": value.to_numpy()}
    if name == "DataFrame":
        return {"columns": list(value.columns), "attrs": value.attrs} | dict(value.items())
    if name in ("Variable", "IndexVariable"):
        return {x: getattr(value, x) for x in ("dims", "attrs", "encoding", "values")}
    if name == "DataArray":
        coords = {x: each.variable for x, each in value.coords.items()}
        labels = {"name": value.name, "coords": coords, "indexes": sorted(value.xindexes)}
        return labels | {"variable": value.variable}
    if name == "Dataset":
        return dict(value.items())
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else None


def _leaves(value, where):
    yield f"the class of {where}", type(value)
    if (parts := _parts(value)) is None:
        yield where, value
        return
    yield f"the parts of {where}", list(parts)
    for name, part in parts.items():
        yield from _leaves(part, f"{where}.{name}")


def _are_alike(expected, actual):
    if isinstance(expected, Exception):
        return str(expected) == str(actual)
    if not isinstance(expected, np.ndarray | np.generic | float) or expected is np.ma.masked:
        return expected is actual or expected == actual
    expected, actual = np.asarray(expected), np.asarray(actual)
    facts = [(x.dtype, x.shape, x.flags.writeable) for x in (expected, actual)]
    if facts[0] != facts[1] or expected.dtype.kind != "f":
        return facts[0] == facts[1] and repr(expected.tolist()) == repr(actual.tolist())
    # A float64 result may have been computed from float32.
    return np.allclose(actual, expected, 2e-5, 1e-6, equal_nan=True)


def _observe(function, values):
    """The leaves of the result and the arguments, which of them overlap, and the warnings."""
    result, caught = outcome(function, values)
    leaves = dict(_leaves(result, "result")) | dict(_leaves(values, "arguments"))
    # What pandas shares it copies before a write, and coordinates are seldom written.
    arrays = {
        where: x
        for where, x in leaves.items()
        if type(x) is np.ndarray and x.flags.writeable and ".coords." not in where
    }
    for where, array in arrays.items():
        if where.startswith("result"):
            shared = [other for other, x in arrays.items() if np.shares_memory(array, x)]
            leaves[f"what overlaps {where}"] = shared
    return leaves, caught


def difference(plain, jitted, make):
    """How a jitted call differs from a plain one on the values from `make()`, or None."""
    expected, due = _observe(plain, make())
    with logged_faults() as faults:
        actual, warned = _observe(jitted, make())
    if faults:
        return f"the compiler failed: {faults[0]}"
    with np.errstate(all="ignore"):
        for where, value in expected.items():
            if where not in actual or not _are_alike(value, actual[where]):
                raised = actual.get("result", "")
                return f"{where}: expected {value!r}, got {actual.get(where)!r} {raised}"
    return f"it invented the warnings {warned - due}" if warned - due else None


@contextlib.contextmanager
def evaluating(is_on=True):
    """Run traces op by op, which tests the composites at a tenth of the cost of compiling."""
    with mock.patch.dict(os.environ, {"TRACEJIT_INTERPRET": "1"} if is_on else {}):
        yield


def faults(sources, make, traced=True):
    """How the sources differ when jitted. With `traced`, no graph break or exit is allowed."""
    plain = function_of(sources, make())
    jitted = tracejit.jit(plain, hot=0, cache=False)
    fault, stats = difference(plain, jitted, make), jitted.stats()
    if traced and not fault and (stats.trace_runs, stats.breaks, stats.exits) != (1, 0, 0):
        fault = f"{stats.breaks} graph breaks and {stats.exits} exits"
    if len(sources) > 1 and (fault or stats.exits):
        halves = sources[: len(sources) // 2], sources[len(sources) // 2 :]
        if found := [x for half in halves for x in faults(half, make, traced)]:
            return found
    return [f"{' | '.join(sources)}: {fault}"] if fault else []
