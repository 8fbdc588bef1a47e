"""Keeping a jitted function's `__defaults__` and `__kwdefaults__` the same as its plain one's.

Python does not tell when either is assigned, so each call that is about to bind them compares them.
"""

from __future__ import annotations

import weakref
from types import FunctionType


class SharedDefaults:
    def __init__(self, jitted: FunctionType, plain: FunctionType) -> None:
        self.jitted, self.plain = weakref.ref(jitted), plain
        self._agreed = dict.fromkeys(("__defaults__", "__kwdefaults__"))
        self.reconcile()

    def reconcile(self) -> None:
        """Give both functions the value that has been assigned to one."""
        jitted, plain = self.jitted(), self.plain
        if jitted is None or (
            jitted.__defaults__ is plain.__defaults__
            and jitted.__kwdefaults__ is plain.__kwdefaults__
        ):
            return
        for name, agreed in self._agreed.items():
            source = plain if getattr(jitted, name) is agreed else jitted
            self._agreed[name] = value = getattr(source, name)
            setattr(jitted, name, value)
            setattr(plain, name, value)
