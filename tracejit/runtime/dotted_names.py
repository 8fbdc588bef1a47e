"""Finding an object by its module and qualified name, as pickle does."""

from __future__ import annotations

import sys
from typing import Any


def look_up(module: str, name: str) -> Any:
    """What a dotted name means in a module that is loaded. No `__getattr__` runs."""
    found: Any = sys.modules.get(module)
    for part in name.split(".") if name else ():
        found = getattr(found, "__dict__", {}).get(part)
    return found
