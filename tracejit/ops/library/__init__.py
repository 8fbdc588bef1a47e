"""NumPy's functions, written in plain NumPy and loops for our own tracer to compile.

This code is only traced, and never run. A failed `assert` or a `raise` exits to CPython, so NumPy
raises or warns in its own words. `decline()` makes the whole call a library call. A composite
makes all its checks before it writes to an array of its caller's.
"""

from tracejit.ops.library import (  # noqa: F401
    algebra,
    arithmetic,
    counting,
    decompositions,
    fourier,
    joining,
    making,
    moments,
    picking,
    scans,
    searching,
    shaping,
    sorting,
    statistics,
    tangents,
)
