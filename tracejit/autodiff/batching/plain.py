"""`vmap` as a Python loop. This defines what it means, and raises its errors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tracejit.autodiff import trees
from tracejit.autodiff.batching.axes import (
    BatchError,
    axis_of_each_leaf,
    counted_from_zero,
    is_shared,
)
from tracejit.autodiff.tape.intercept import Recorded
from tracejit.autodiff.variable import Variable
from tracejit.ir.originals import np
from tracejit.ir.values import DType

_ARRAYS = (np.ndarray, np.memmap, Recorded)
_PYTHON_NUMBERS = (bool, int, float, complex)
_SHARED_STORE = (
    "vmap's function stores to {}, which all the examples share. Copy it inside the function, "
    "or give it an axis in in_axes."
)


class Batch:
    """The arguments of one call."""

    def __init__(self, in_axes: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._tree = args, kwargs
        found = [
            *axis_of_each_leaf(in_axes, args, trees.opened, "in_axes", "args"),
            *axis_of_each_leaf(None, kwargs, trees.opened, "in_axes", "kwargs"),
        ]
        #: For each leaf, its value, and the subscripts before the batch's axis if it has one.
        self._leaves: list[tuple[Any, tuple[slice, ...] | None]] = []
        #: The names of the shared arrays, and each shared Variable with its first contents.
        self._arrays: list[str] = []
        self._variables: list[tuple[str, Variable, bytes]] = []
        #: The positions of the containers that are shared as a whole.
        self._containers = [
            k
            for k, x in enumerate((*args, *kwargs.values()))
            if trees.opened(x) is not None and is_shared(in_axes, k, len(args), trees.opened)
        ]
        lengths = {}
        for path, leaf, axis in found:
            if axis is None or leaf is None:
                self._leaves.append((self._shared(path, leaf), None))
                continue
            if type(leaf) not in _ARRAYS and not isinstance(leaf, Variable):
                raise BatchError(
                    f"vmap maps over arrays, but {path} is of type {type(leaf).__name__}. Convert "
                    "the argument with np.asarray, or give it None in in_axes."
                )
            axis = counted_from_zero(axis, leaf.ndim, "in_axes", path)
            lengths[path] = leaf.shape[axis]
            self._leaves.append((leaf, (slice(None),) * axis))
        if not lengths:
            raise BatchError("vmap needs a positional array with an axis in in_axes.")
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{path} has {length}" for path, length in lengths.items())
            raise BatchError(f"vmap got batches of unequal length: {listed}.")
        self.length: int = next(iter(lengths.values()))

    def _shared(self, path: str, leaf: Any) -> Any:
        if isinstance(leaf, Variable):
            self._variables.append((path, leaf, leaf._peek().tobytes()))
        elif type(leaf) is np.ndarray and leaf.flags.writeable:
            self._arrays.append(path)
            leaf = leaf.view()
            leaf.flags.writeable = False
        return leaf

    def call(self, f: Callable[..., Any], k: int) -> Any:
        """The result for one example."""
        leaves = [x if before is None else x[(*before, k)] for x, before in self._leaves]
        rest = iter(leaves)
        args, kwargs = trees.mapped(self._tree, lambda _: next(rest))
        contents = [trees.leaves(x) for x in self._shared_containers(args, kwargs)]
        try:
            result = f(*args, **kwargs)
        except ValueError as error:
            if self._arrays and "read-only" in str(error) and type(error) is ValueError:
                raise BatchError(_SHARED_STORE.format(" or ".join(self._arrays))) from error
            raise
        for container, before in zip(self._shared_containers(args, kwargs), contents, strict=True):
            after = trees.leaves(container)
            if len(after) != len(before) or any(map(operator.is_not, after, before)):
                raise BatchError(_SHARED_STORE.format(f"a {type(container).__name__}"))
        if k in (0, self.length - 1):  # Comparing the contents each time would cost too much.
            for path, variable, first in self._variables:
                if variable._peek().tobytes() != first:
                    raise BatchError(_SHARED_STORE.format(path))
        return trees.mapped(result, lambda x: x.copy() if type(x) in _ARRAYS else x)

    def _shared_containers(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        given = (*args, *kwargs.values())
        return [given[k] for k in self._containers]


def common_dtype(kinds: Iterable[Any]) -> DType:
    """The dtype that stacks these dtypes and Python classes. Those adapt to floating point."""
    kinds = list(kinds)
    weak = np.result_type(*(x() if type(x) is type else x for x in kinds))
    return weak if weak.kind in "fc" else np.result_type(*kinds)


def stacked(results: Sequence[Any], out_axes: Any) -> Any:
    """One tree from the results of all the examples."""
    first = results[0]
    found = axis_of_each_leaf(out_axes, first, trees.opened, "out_axes", "the result")
    columns = zip(*(_leaves_like(first, result) for result in results), strict=True)
    leaves = (
        _common(path, column) if axis is None else _stack(path, column, axis)
        for (path, _, axis), column in zip(found, columns, strict=True)
    )
    return trees.mapped(first, lambda _: next(leaves))


def _leaves_like(first: Any, result: Any) -> list[Any]:
    """The leaves of a result, in the order that they have in the first result."""
    wanted, own = trees.opened(first), trees.opened(result)
    if wanted is None and own is None:
        return [result]
    if wanted is None or own is None or not wanted.is_like(own):
        raise BatchError("vmap cannot stack results whose containers differ among examples.")
    return [x for key, part in wanted.parts.items() for x in _leaves_like(part, own.parts[key])]


def _common(path: str, column: Sequence[Any]) -> Any:
    first = column[0]
    for other in column:
        if other is not first and not (
            np.shape(other) == np.shape(first)
            and np.all((other == first) | ((other != other) & (first != first)))
        ):
            raise BatchError(f"vmap's out_axes has None for {path}, which differs among examples.")
    return first


def _stack(path: str, column: Sequence[Any], axis: int) -> Any:
    if all(x is None for x in column):
        return None
    shape = np.shape(column[0])
    for k, item in enumerate(column):
        if item is None or column[0] is None:
            raise BatchError(f"vmap cannot stack {path}, which is None for only some examples.")
        if getattr(item, "shape", ()) != shape:
            raise BatchError(
                f"vmap cannot stack {path}, which has shape {shape} for example 0 and "
                f"{np.shape(item)} for example {k}."
            )
    axis = counted_from_zero(axis, len(shape) + 1, "out_axes", f"the stack of {path}")
    classes = set(map(type, column))
    if not all(x in (np.ndarray, *_PYTHON_NUMBERS) or issubclass(x, np.number) for x in classes):
        return np.stack(column, axis)
    kinds = {(type(x), getattr(x, "dtype", None)) for x in column}
    dtype = common_dtype(cls if own is None else own for cls, own in kinds)
    return np.ascontiguousarray(np.moveaxis(np.array(column, dtype), 0, axis))
