"""NumPy's functions, written in plain NumPy and loops for our own tracer to compile.

None of this code ever runs. An `assert` or `raise` in it hands the call to NumPy, which
then raises or warns in its own words; `decline()` makes it a library call.
"""

from tracejit.ops.library import making, scans, searching, shaping, statistics

__all__ = ["making", "scans", "searching", "shaping", "statistics"]
