"""A tracing JIT for unmodified NumPy functions."""

from typing import TYPE_CHECKING, Any

from tracejit.reasons import TraceError
from tracejit.runtime.dispatcher import stats
from tracejit.runtime.eager import eager, run_eagerly
from tracejit.runtime.printing import trace_print
from tracejit.runtime.wrapper import jit

if TYPE_CHECKING:
    from tracejit.autodiff import (
        GradientTape,
        Variable,
        custom_gradient,
        grad,
        stop_gradient,
        value_and_grad,
    )

__version__ = "0.1.0"
__all__ = [
    "GradientTape",
    "TraceError",
    "Variable",
    "custom_gradient",
    "eager",
    "grad",
    "jit",
    "run_eagerly",
    "stats",
    "stop_gradient",
    "trace_print",
    "value_and_grad",
]


def __getattr__(name: str) -> Any:
    """Import differentiation, and the tracer that it needs, on first use."""
    if name not in __all__:
        raise AttributeError(f"module 'tracejit' has no attribute {name!r}")
    from tracejit import autodiff

    return globals().setdefault(name, getattr(autodiff, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
