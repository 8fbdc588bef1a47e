"""A tracing JIT for unmodified NumPy functions."""

from tracejit.reasons import TraceError
from tracejit.runtime.dispatcher import process_stats as stats
from tracejit.runtime.eager import eager, run_eagerly
from tracejit.runtime.wrapper import jit

__all__ = ["TraceError", "eager", "jit", "run_eagerly", "stats"]
