"""The options of `jit`."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any, ClassVar


@dataclass(frozen=True)
class Options:
    """See `jit`. Pickles name this class and its fields."""

    hot: int | None = None
    strict: bool = False
    fastmath: bool = False
    threads: int | None = None
    cache: bool = True
    #: False for a gradient, which CPython cannot run. A cold trace is then evaluated in NumPy.
    has_plain_function: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in ("strict", "fastmath", "cache"):
            if not isinstance(value := getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {value!r}")
        for name, least in (("hot", 0), ("threads", 1)):
            object.__setattr__(self, name, _count(name, getattr(self, name), least))


def _count(name: str, value: Any, least: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer or None, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)
