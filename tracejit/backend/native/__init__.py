"""The native support library, in parts that are compiled only when a kernel names them."""

from __future__ import annotations

from tracejit.backend.builder import Module
from tracejit.backend.native import draws, flags, half, memory, poll, pool, products

_PARTS = {
    "tj_take_flags": flags,
    "tj_raise_flags": flags,
    "tj_allocate": memory,
    "tj_free": memory,
    "tj_drop_spares": memory,
    "tj_parallel": pool,
    "tj_poll": poll,
    "tj_hash": poll,
    "__extendhfsf2": half,
    "__truncsfhf2": half,
    "__truncdfhf2": half,
    **dict.fromkeys(draws.SAMPLERS, draws),
    **dict.fromkeys(products.NAMES.values(), products),
}
NAMES = _PARTS.keys()


def prepare(name: str) -> str:
    """Set up the memory that the part which defines `name` uses, and say which part that is."""
    part = _PARTS[name]
    if hasattr(part, "create_state"):
        part.create_state()
    return part.__name__


def module_defining(name: str) -> Module:
    module = Module()
    _PARTS[name].build(module)
    return module
