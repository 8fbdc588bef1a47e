"""Running jitted functions: dispatch, the trace cache, drivers, exits and statistics.

A call starts in `jitted.py`, which runs the trace that was used last. If that does not return a
result, `dispatcher.py` finds a trace that fits, or has one made (`trace_cache.py`, `tracing.py`).
`policy.py` says when a trace is compiled (`program.py`, `driver.py`). `handover.py` finishes the
calls that exit, and `regions/` compiles the hot parts of what is left to CPython.
"""
