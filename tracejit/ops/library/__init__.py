"""NumPy's functions, written in plain NumPy and loops for our own tracer to compile.

None of this code ever runs. An `assert` or `raise` in it hands the call to NumPy, which
then raises or warns in its own words; `decline()` makes it a library call. A composite
makes all its checks before it writes to an array of its caller's.
"""

from tracejit.ops.library import (  # noqa: F401
    algebra,
    arithmetic,
    counting,
    joining,
    making,
    picking,
    scans,
    searching,
    shaping,
    statistics,
)
