"""A trace as the optimiser leaves it: a driver's nodes, and the kernels that they call."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tracejit import float_errors, tuning
from tracejit.analysis.costs import work_of_compiling
from tracejit.ir.nodes import Node, Trace, walk
from tracejit.ir.ops import Op
from tracejit.ir.values import is_array
from tracejit.ops.recorder import LimitReached, OverBudget
from tracejit.passes.call_cost import refuse_larger_calls
from tracejit.passes.gain import loses_unrolled, losing_loop
from tracejit.reasons import Note, Reason
from tracejit.runtime import policy
from tracejit.runtime.budget import Budget
from tracejit.runtime.options import Options
from tracejit.runtime.regions import thresholds

if TYPE_CHECKING:
    from tracejit.passes.pipeline import Optimised
    from tracejit.runtime.kernels import Kernel


def optimise(trace: Trace, options: Options) -> Optimised:
    """The passes and the emitter are imported here, since a stored program does not need them."""
    from tracejit.backend.emit import is_supported
    from tracejit.passes import pipeline
    from tracejit.runtime.shared_calls import share_library_calls

    return pipeline.optimise(
        trace,
        is_supported,
        lambda body: share_library_calls(body, options.threads),
        policy.is_automatic(options),
    )


def _check_work(work: int, allowance: float) -> None:
    if work > allowance:
        raise OverBudget


def _kernels_of(
    nodes: list[Node], options: Options, budget: Budget, allowance: float
) -> tuple[list[Kernel], int]:
    """Lower and emit the kernels, for as long as `allowance` would also cover compiling them.

    Also gives the instructions to compile, among which equal kernels count once.
    """
    from tracejit.runtime.kernels import Kernel

    arrays = max((sum(map(is_array, node.inputs)) for node in nodes), default=0)
    if policy.may_decline(options) and arrays > policy.MAX_KERNEL_ARRAYS:
        raise LimitReached(Reason.LIMIT, f"{policy.MAX_KERNEL_ARRAYS} arrays for one kernel")
    kernels: list[Kernel] = []
    texts: set[str] = set()
    emitted = distinct = 0
    for node in nodes:
        kernels.append(Kernel(node, options))
        module = kernels[-1].module
        budget.spend(module.size * tuning.EMITTED_INSTRUCTION)
        emitted += module.size
        if (text := str(module) if len(nodes) > 1 else "") not in texts:
            texts.add(text)
            distinct += module.size
        work = emitted * tuning.EMITTED_INSTRUCTION + distinct * tuning.COMPILED_INSTRUCTION
        _check_work(work, allowance)
    return kernels, distinct


def _idle_region(body: list[Node]) -> Node | None:
    """The loop of a region that only does what CPython would, and so cannot repay being entered."""
    from tracejit.runtime.shared_calls import has_shared_calls

    if not body[0].is_loop or any(x.op is Op.KERNEL for x in walk(body)) or has_shared_calls(body):
        return None
    return next((x for x in walk(body) if x.op is Op.LOOP), None)


def _short_region(body: list[Node]) -> Note | None:
    """A fallback for a region whose loop was unrolled, if its kernels do too little."""
    from tracejit.runtime.shared_calls import has_shared_calls

    entry = thresholds.ENTRY * tuning.NANOSECOND
    if not body[0].is_loop or has_shared_calls(body) or not loses_unrolled(body, entry):
        return None
    refuse_larger_calls(body)
    where = next((node.where for node in body[1:] if node.where), None)
    return Note(Reason.SHORT_CALL, "", where, is_fallback=True)


class Program:
    """An optimised trace and its kernels, which is what the disk cache stores.

    Making one rewrites the trace in place, and raises `LimitReached` if it is too large.
    """

    def __init__(
        self,
        trace: Trace,
        options: Options,
        budget: Budget | None = None,
        only_if_it_gains: bool = False,
    ) -> None:
        """With `only_if_it_gains`, no kernel is lowered if `no_gain` has an objection."""
        self.trace, budget = trace, budget or Budget(options)
        for_nodes, for_kernels = work_of_compiling(trace.body)
        allowance = budget.allowance_for_compiling() - for_nodes
        _check_work(for_kernels, allowance)
        budget.spend(for_nodes)
        optimised = optimise(trace, options)
        nodes = [] if only_if_it_gains and self.no_gain(options) else optimised.kernels
        self.kernels, instructions = _kernels_of(nodes, options, budget, allowance)
        #: The work of `load`, unless a cache has the machine code.
        self.work_of_loading = instructions * tuning.COMPILED_INSTRUCTION
        skips_work = optimised.skips_work or any(kernel.skips_work for kernel in self.kernels)
        warning = [kernel for kernel in self.kernels if kernel.may_warn]
        #: The bytecode of its driver, by a digest of the text. It is stored with the rest.
        self.bytecode: dict[bytes, bytes] = {}
        #: What the error state must allow, for kernels to behave as NumPy would under it.
        self.condition: Callable[[], bool] | None = None
        if skips_work or not all(kernel.can_redo for kernel in warning):
            self.condition = float_errors.are_quiet
        elif warning:
            self.condition = float_errors.ignores_underflow

    def no_gain(self, options: Options) -> Note | None:
        """A fallback at the loop that makes the program slower than Python, if we may decline."""
        if not policy.is_automatic(options):
            return None
        body = self.trace.body
        if (loop := losing_loop(body) or _idle_region(body)) is None:
            return _short_region(body)
        from tracejit.report import causes  # It needs the emitter.

        cause = causes.main_cause(self.trace, loop)
        return Note(Reason.NO_GAIN, "", loop.where, is_fallback=True, because=cause)

    def load(self) -> dict[str, Callable[..., Any]]:
        """Compile the kernels, and return them by the names that the driver uses."""
        if not self.kernels:
            return {}
        names = (kernel.node.name for kernel in self.kernels)
        return dict(zip(names, self.kernels[0].load_all(self.kernels), strict=True))
