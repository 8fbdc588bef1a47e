"""Hooks that run around `os.fork`."""

from __future__ import annotations

import os
from collections.abc import Callable


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, where it exists. A platform that cannot fork needs no hooks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
