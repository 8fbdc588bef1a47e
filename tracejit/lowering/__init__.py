"""Lowering: from a kernel's array operations to loops over scalars, in three steps.

1. `build.py` makes a *loop tree* (`loop_tree.py`) of the user's loops and fused array statements.
2. `choose/` reads the tree and lists how each loop is to run, as a *schedule* (`schedule.py`).
3. `apply/` writes the tree out as scalar nodes, once, as the schedule says.

`sweeps.py` explains the one transformation that spans several nests, or several steps of a loop.
`reuse.py` and `buffers.py` then plan the memory, and `cache_hints.py` the prefetching.
`lower.py` is the entry.
"""
