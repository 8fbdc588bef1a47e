"""The native support library, in parts that are compiled only when a kernel names them.

    pool       runs the tasks of a threaded loop, with `doorbell` and `blas_threads`
    poll       lets signal handlers and other threads run during a long loop
    memory     allocates scratch blocks
    results    gives such a block to a new ndarray
    flags      reads, clears and raises the floating-point flags
    draws      draws random numbers, with `twister` for Python's own generator
    products   recomputes a backward pass's matrix product so that `0 * inf` is zero
    half       converts float16 on CPUs that cannot

`modes` (rounding modes) and `system` (atomics) write instructions into their callers.
"""

from __future__ import annotations

from tracejit.backend.builder import Module
from tracejit.backend.native import draws, flags, half, memory, poll, pool, products, results

_PARTS = {
    "tj_take_flags": flags,
    "tj_raise_flags": flags,
    "tj_allocate": memory,
    "tj_allocate_closely": memory,
    "tj_result_memory": results,
    "tj_adopt_memory": results,
    "tj_zeros": memory,
    "tj_free": memory,
    "tj_grow": memory,
    "tj_drop_spares": memory,
    "tj_parallel": pool,
    "tj_poll": poll,
    "tj_look_is_due": poll,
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
    module.is_tight = _PARTS[name] in (
        flags,
        memory,
        poll,
        pool,
        results,
    )  # The others have hot loops.
    _PARTS[name].build(module)
    return module
