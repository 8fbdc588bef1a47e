"""Calls of `argsort` on long vectors, which a native sort tries first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.backend import ranking
from tracejit.ir import forms
from tracejit.ir.nodes import Node, walk
from tracejit.ir.originals import np
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import is_array
from tracejit.reasons import Unavailable

_STABLE_KINDS, _OTHER_KINDS = ("stable", "mergesort"), (None, "quicksort")
#: Each failure in a row multiplies by this the calls that go straight to NumPy.
_BACK_OFF = 8


def rank_natively(body: Sequence[Node], cache: bool) -> None:
    for node in walk(body):
        function, array = forms.pure_call(node)
        is_argsort = function is np.argsort or function is np.ndarray.argsort
        is_vector = is_argsort and is_array(array) and array.type.ndim == 1
        if is_vector and estimate(array.type.size) in ranking.LENGTHS:
            node.inputs[1] = Argsort(function, cache)


class Argsort:
    """One place in a trace. Data that has failed there once is likely to again."""

    def __init__(self, function: Any, cache: bool) -> None:
        self._function, self._cache = function, cache
        self._skips, self._penalty = 0, 1
        self.__name__ = function.__name__

    def __call__(self, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_stable = None if args else _stability(kwargs)
        if self._skips > 0:
            self._skips -= 1
        elif is_stable is not None and len(array) in ranking.LENGTHS:
            try:
                order = ranking.argsort(array, is_stable, self._cache)
            except (MemoryError, Unavailable):  # NumPy needs no compiler, and half the memory.
                order = None
            if order is not None:
                self._penalty = 1
                return order
            self._skips = self._penalty = self._penalty * _BACK_OFF
        return self._function(array, *args, **kwargs)


def _stability(options: dict[str, Any]) -> bool | None:
    """None unless the options say nothing else, and NumPy is sure to accept them."""
    match list(options.items()):
        case []:
            return False
        case [("stable", bool() as is_stable)]:
            return is_stable
        case [("kind", str() | None as kind)] if kind in _STABLE_KINDS + _OTHER_KINDS:
            return kind in _STABLE_KINDS
    return None
