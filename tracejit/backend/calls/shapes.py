"""What is cheap to see of a call: its keywords, and the class and size of each argument."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from tracejit.ir.originals import np

LARGEST = 2**63 - 1


class Measure(enum.IntEnum):
    """How an argument's size is found."""

    NONE, LENGTH, ELEMENTS, MAGNITUDE = range(4)


# By identity, since a metaclass may define `__hash__`.
_MEASURES = dict.fromkeys(map(id, (list, tuple, dict)), Measure.LENGTH)
_MEASURES |= {id(np.ndarray): Measure.ELEMENTS, id(int): Measure.MAGNITUDE}


def measure_of(cls: type) -> Measure:
    return _MEASURES.get(id(cls), Measure.NONE)


def _size_of(value: Any) -> int:
    measure = measure_of(type(value))
    if measure is Measure.MAGNITUDE:
        return int(value if value >= 0 else -value)
    if measure is Measure.ELEMENTS:
        return int(value.size)
    return value.__len__() if measure else 0


class CallShape(NamedTuple):
    #: The names of the last arguments.
    keywords: tuple[str, ...]
    classes: tuple[type, ...]
    sizes: tuple[int, ...]

    @staticmethod
    def of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> CallShape:
        given = *args, *kwargs.values()
        return CallShape((*kwargs,), (*[type(x) for x in given],), (*[_size_of(x) for x in given],))

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for two shapes that differ only in their sizes."""
        return self.keywords, *[id(cls) for cls in self.classes]

    def covers(self, other: CallShape) -> bool:
        pairs = zip(self.sizes, other.sizes, strict=False)
        return self.key == other.key and all(mine >= theirs for mine, theirs in pairs)
