"""A tracing JIT for unmodified NumPy functions."""

import importlib
import logging
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracejit.autodiff import (
        GradientTape,
        Variable,
        custom_gradient,
        grad,
        hessian,
        jacobian,
        jvp,
        stop_gradient,
        value_and_grad,
        vjp,
        vmap,
    )
    from tracejit.launch.automatic import auto
    from tracejit.reasons import TraceError
    from tracejit.runtime.dispatcher import stats
    from tracejit.runtime.eager import eager, run_eagerly
    from tracejit.runtime.printing import trace_print
    from tracejit.runtime.wrapper import jit

__version__ = "0.2.0"
__all__ = [
    "GradientTape",
    "TraceError",
    "Variable",
    "auto",
    "custom_gradient",
    "eager",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "run_eagerly",
    "stats",
    "stop_gradient",
    "trace_print",
    "value_and_grad",
    "vjp",
    "vmap",
]
#: Where the names that need no part of the compiler are defined.
_LIGHT = {
    "TraceError": "reasons",
    "eager": "runtime.eager",
    "jit": "runtime.wrapper",
    "run_eagerly": "runtime.eager",
    "stats": "runtime.dispatcher",
    "trace_print": "runtime.printing",
}
#: The same for all names but those of `autodiff`. The last two are for IPython's `%load_ext`.
_HOMES = _LIGHT | {
    "auto": "launch.automatic",
    "load_ipython_extension": "launch.notebook",
    "unload_ipython_extension": "launch.notebook",
}


def __getattr__(name: str) -> Any:
    """Import a name on first use. Differentiation, for one, needs the whole tracer."""
    if name not in __all__ and name not in _HOMES:
        raise AttributeError(f"module 'tracejit' has no attribute {name!r}")
    home = importlib.import_module(f"tracejit.{_HOMES.get(name, 'autodiff')}")
    return globals().setdefault(name, getattr(home, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _precedes_the_program() -> bool:
    """Whether this import comes from the `tracejit` command, or starts a child of its program."""
    argv = getattr(sys, "argv", None) or [""]
    if argv[0] == "-m":  # `python -m` has not yet put the module's file here.
        return sys.orig_argv[-len(argv)].removeprefix("-m") == "tracejit"
    is_command = os.path.basename(argv[0]).removesuffix(".exe") == "tracejit"
    return is_command or argv[:2] == ["-c", "--multiprocessing-fork"]


# A program that turns on logging for itself has not asked for our messages.
if (_logger := logging.getLogger(__name__)).level == logging.NOTSET:
    _logger.setLevel(logging.WARNING)

# NumPy has to be seen before a program can patch it (`ir/originals.py`). But a program that we
# start imports NumPy itself, perhaps after setting OMP_NUM_THREADS, or not at all.
if not _precedes_the_program():
    for _name in _LIGHT:
        __getattr__(_name)
