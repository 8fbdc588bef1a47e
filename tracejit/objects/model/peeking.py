"""Samples of what a builtin iterator gives, for a loop that is entered after it has begun.

They come from the container that the iterator refers to, so it does not move on.
"""

from __future__ import annotations

import collections
import gc
import itertools
from typing import Any

from tracejit.ir.originals import np

_SAMPLES = 32
_CONTAINERS = list, tuple, set, frozenset, collections.deque, np.ndarray
#: The iterators whose items are always of one kind, with an example.
_UNIFORM = {type(iter(x)): x[0] for x in (range(1), "a", "\xe9", b"a", bytearray(1))}
_OF_DICTS: dict[type, Any] = {
    type(iter(view({}))): view for view in (dict.keys, dict.values, dict.items)
}
_OF_CONTAINERS = {
    *(type(iter(x)) for x in ([0], (), set[int](), collections.deque[int](), np.empty(0))),
    *(type(reversed(x)) for x in ([0], (0,))),
}
#: These hold their latest item, after the tuple that they draw from.
_COMBINING = itertools.combinations, itertools.permutations, itertools.product
CLASSES = frozenset({*_UNIFORM, *_OF_DICTS, *_OF_CONTAINERS, *_COMBINING, enumerate, zip})


def items_of(iterator: Any) -> list[Any]:
    """Empty if nothing can be told. This runs none of the user's code."""
    if type(cls := type(iterator)) is not type or cls not in CLASSES:
        return []
    if cls in _UNIFORM:
        return [_UNIFORM[cls]]
    if cls is enumerate:
        return list(enumerate(items_of(iterator.__reduce__()[1][0])))
    if cls is zip:
        columns = map(itertools.cycle, map(items_of, iterator.__reduce__()[1]))
        return list(itertools.islice(zip(*columns, strict=False), _SAMPLES))
    if cls in _COMBINING:
        return [x for x in gc.get_referents(iterator) if type(x) is tuple][1:]
    for held in gc.get_referents(iterator):
        if cls in _OF_DICTS and issubclass(type(held), dict):
            return list(itertools.islice(_OF_DICTS[cls](held), _SAMPLES))
        if cls in _OF_CONTAINERS and any(type(held) is x for x in _CONTAINERS):
            if type(held) in (list, tuple):
                held = held[:: len(held) // _SAMPLES | 1]
            return list(itertools.islice(held, 2 * _SAMPLES))
    return []
