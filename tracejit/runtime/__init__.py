"""Running jitted functions: dispatch, the trace cache, drivers, exits and statistics.

A call starts in `jitted.py`, which runs the trace that was used last. If that does not return a
result, `dispatcher.py` finds or makes (`tracing.py`) a trace that fits. `policy.py` says when a
trace is compiled (`program.py`, `driver.py`), and `handover.py` finishes the calls that exit.
"""
