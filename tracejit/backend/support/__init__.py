"""The native support library, in parts that are compiled only when a kernel names them."""

from __future__ import annotations

from tracejit.backend.builder import Module
from tracejit.backend.support import flags, half, memory, poll, pool

_PARTS = {
    "tj_take_flags": flags.build,
    "tj_raise_flags": flags.build,
    "tj_allocate": memory.build,
    "tj_free": memory.build,
    "tj_parallel": pool.build,
    "tj_poll": poll.build,
    "__extendhfsf2": half.build,
    "__truncsfhf2": half.build,
    "__truncdfhf2": half.build,
}
NAMES = _PARTS.keys()


def module_defining(name: str) -> Module:
    module = Module()
    _PARTS[name](module)
    return module
