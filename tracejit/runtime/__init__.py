"""The `jit` wrapper: dispatch, the trace cache, running compiled traces, and statistics."""
