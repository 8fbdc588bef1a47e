"""Keeping Python's memory of the warnings that it has shown, across tracing and compiling.

By default a warning is shown once for each line. Each module's `__warningregistry__` lists those,
with the version of the filters, and is emptied once that is stale. Any `catch_warnings` block makes
a new version, and importing Numba has several. So a loop that had warned in CPython would warn
again once compiled.
"""

from __future__ import annotations

import contextlib
import sys
import warnings
from types import ModuleType
from typing import Any


class _Probe(Warning):
    pass


_IGNORE_PROBE = ("ignore", None, _Probe, None, 0)


class ShownWarnings:
    def __init__(self) -> None:
        self._filters, self._version = list(warnings.filters), _version()

    def restore(self) -> None:
        """Bring the registries up to date, if the filters are after all as they were."""
        if (version := _version()) == self._version or warnings.filters != self._filters:
            return
        for module in list(sys.modules.values()):
            if issubclass(type(module), ModuleType):  # A lazy one must not be touched.
                registry = object.__getattribute__(module, "__dict__").get("__warningregistry__")
                if type(registry) is dict and registry.get("version") == self._version:
                    registry["version"] = version


def _version() -> Any:
    """It can be read only from a registry that has just been used."""
    if getattr(sys.flags, "context_aware_warnings", False):
        return None  # The filters in force are then out of reach.
    filters: Any = warnings.filters
    registry: dict[Any, Any] = {}
    filters.insert(0, _IGNORE_PROBE)  # Unlike `simplefilter`, this makes no new version.
    try:
        warnings.warn_explicit("", _Probe, "", 0, "", registry)
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(_IGNORE_PROBE)
    return registry.get("version")
