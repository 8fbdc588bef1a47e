"""A trace as the optimiser leaves it: a driver's nodes, and the kernels that they call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit import float_errors
from tracejit.backend.emit import is_supported
from tracejit.ir.nodes import Node, Trace, walk
from tracejit.ir.values import is_array
from tracejit.ops.recorder import LimitReached
from tracejit.passes.gain import losing_loop
from tracejit.passes.pipeline import optimise
from tracejit.reasons import Note, Reason
from tracejit.runtime import signal_relay
from tracejit.runtime.kernels import Kernel
from tracejit.runtime.options import Options
from tracejit.runtime.shared_calls import share_library_calls

#: Past these, compiling takes more than seconds. Arrays are tested for overlap in pairs.
_MAX_INSTRUCTIONS, _MAX_ARRAYS = 100_000, 256


def _within_limits(nodes: list[Node], options: Options) -> list[Kernel]:
    if any(sum(map(is_array, node.inputs)) > _MAX_ARRAYS for node in nodes):
        raise LimitReached(Reason.LIMIT, f"{_MAX_ARRAYS} arrays for one kernel")
    kernels, size = [], 0
    for node in nodes:
        kernels.append(Kernel(node, options))
        if (size := size + kernels[-1].module.size) > _MAX_INSTRUCTIONS:
            raise LimitReached(Reason.LIMIT, f"{_MAX_INSTRUCTIONS:,} native instructions")
    return kernels


class Program:
    """The trace is rewritten in place. A vast one may raise `LimitReached`."""

    def __init__(self, trace: Trace, options: Options) -> None:
        self.trace = trace
        optimised = optimise(
            trace, is_supported, lambda body: share_library_calls(body, options.threads)
        )
        if options.may_refuse:
            self.kernels = _within_limits(optimised.kernels, options)
        else:
            self.kernels = [Kernel(node, options) for node in optimised.kernels]
        skips_work = optimised.skips_work or any(kernel.skips_work for kernel in self.kernels)
        warning = [kernel for kernel in self.kernels if kernel.may_warn]
        #: What the error state must allow, for kernels to behave as NumPy would under it.
        self.condition: Callable[[], bool] | None = None
        if skips_work or not all(kernel.can_redo for kernel in warning):
            self.condition = float_errors.are_quiet
        elif warning:
            self.condition = float_errors.ignores_underflow

    @property
    def is_learning(self) -> bool:
        """Whether a run may show types that lead to a better trace."""
        return any("observe" in node.attrs for node in walk(self.trace.body))

    def futility(self, options: Options) -> Note | None:
        """Why plain Python would be quicker, if it would and the options leave that to us."""
        loop = losing_loop(self.trace.body) if options.weighs_gain else None
        return None if loop is None else Note(Reason.NO_GAIN, "", loop.where, is_fallback=True)

    def load(self) -> dict[str, Callable[..., Any]]:
        """Compile the kernels, and return them by the names that the driver uses."""
        loaded = {}
        for kernel in self.kernels:
            signal_relay.safepoint()
            loaded[kernel.node.attrs["name"]] = kernel.load()
        return loaded
