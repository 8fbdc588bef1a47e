"""An `itertools.product` that starts in the middle, for a frame that CPython resumes."""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Self


class RestOfProduct(itertools.compress):  # type: ignore[type-arg]
    """The items from `position` on. It counts them, so that its loop can be entered again."""

    factors: Sequence[tuple[Any, ...]]
    _ticks: Iterator[bool]

    def __new__(cls, factors: Sequence[tuple[Any, ...]], position: int) -> Self:
        ticks = itertools.repeat(True, sys.maxsize - position)
        self = super().__new__(cls, _items_from(factors, position), ticks)
        self.factors, self._ticks = factors, ticks
        return self

    @property
    def position(self) -> int:
        return sys.maxsize - operator.length_hint(self._ticks)


def _items_from(factors: Sequence[tuple[Any, ...]], position: int) -> Iterator[Any]:
    """A chain of smaller products. To skip the earlier items could take minutes."""
    digits: list[int] = []  # Those of the last item taken.
    position -= 1
    for factor in reversed(factors):
        position, digit = divmod(position, len(factor))
        digits.insert(0, digit)
    taken = [factor[digit : digit + 1] for factor, digit in zip(factors, digits, strict=True)]
    return itertools.chain.from_iterable(
        itertools.product(*taken[:k], factors[k][digits[k] + 1 :], *factors[k + 1 :])
        for k in reversed(range(len(factors)))
    )
