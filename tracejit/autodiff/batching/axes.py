"""Matching `in_axes` and `out_axes` with trees, whether those are real or symbolic."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tracejit.autodiff.trees import Opened


class BatchError(ValueError):
    """The arguments or the results of a call of `vmap` do not form a batch."""


def axis_of_each_leaf(
    axes: Any, tree: Any, opened: Callable[[Any], Opened | None], option: str, path: str
) -> Iterator[tuple[str, Any, Any]]:
    """Each leaf of `tree` in order, between its name and the leaf of `axes` that covers it."""
    given, own = opened(axes), opened(tree)
    if given is not None and (own is None or not given.is_like(own)):
        found = "no container" if own is None else own.describe()
        raise BatchError(f"vmap's {option} has {given.describe()} for {path}, which is {found}.")
    if own is None:
        yield path, tree, axes
        return
    for key, part in own.parts.items():
        step = f"[{key!r}]" if own.kind in (tuple, dict) else f".{key}"
        axis = axes if given is None else given.parts[key]
        yield from axis_of_each_leaf(axis, part, opened, option, path + step)


def counted_from_zero(axis: int, ndim: int, option: str, path: str) -> int:
    if not -ndim <= axis < ndim:
        raise BatchError(f"vmap's {option} names axis {axis} of {path}, which has {ndim} axes.")
    return axis % ndim


def is_shared(in_axes: Any, k: int, count: int, opened: Callable[[Any], Opened | None]) -> bool:
    """Whether all of argument `k` is shared. Keywords follow the `count` positional arguments."""
    each = opened(in_axes)
    return k >= count or (in_axes if each is None else each.parts[k]) is None
