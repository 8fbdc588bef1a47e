"""A trace made runnable: its driver, its kernels, and its way back to CPython."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracejit import float_errors
from tracejit.backend.emit import is_supported
from tracejit.ir.expressions import compute, concrete
from tracejit.ir.nodes import Trace
from tracejit.ir.source import Source
from tracejit.ir.support import Exit
from tracejit.ir.values import Value
from tracejit.passes.pipeline import optimise
from tracejit.runtime.kernels import Kernel
from tracejit.runtime.options import Options

Run = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class Handover:
    """Returned in place of a result: CPython is to finish the call."""

    def __init__(self, event: Exit, finish: Callable[[], Any] | None, subject: Any) -> None:
        self.node, self.step = event.node, event.step
        #: None where the call starts afresh.
        self.finish = finish
        #: What a failed guard found, as `(site, value)`, if it was testing a value's type.
        self.subject = subject


def _hand_over(names: dict[Value, str], event: Exit, variables: dict[str, Any]) -> Handover:
    known: dict[Value, Any] = {}
    # The driver's copies of what the exiting kernel defines are from an earlier iteration.
    stale = {x for node in event.kernel.body for x in node.results} if event.kernel else set()

    def value_of(value: Value) -> Any:
        """What was fused away is computed again, from memory that has not changed since."""
        if value not in known:
            if value in event.values:
                known[value] = event.values[value].get(value_of)
            elif names.get(value) in variables and value not in stale:
                known[value] = variables[names[value]]
            else:
                known[value] = compute(value.node, value_of)
        return known[value]

    snapshot, finish, subject = event.node.snapshot, None, None
    if snapshot.resume is not None:
        values = [concrete(operand, value_of) for operand in snapshot.operands]
        finish = snapshot.resume(values, event.error if event.node.attrs.get("effect") else None)
    if event.step is not None and "subject" in event.step.attrs:
        site, value = event.step.attrs["subject"]
        subject = site, variables[names[value]]
    event.error = event.__traceback__ = None
    return Handover(event, finish, subject)


def define(source: Source, name: str, filename: str, observe: Callable[[Any, Any], None]) -> Run:
    namespace = source.namespace
    namespace.update(on_exit=functools.partial(_hand_over, source.names), observe=observe)
    exec(compile(source.text, filename, "exec"), namespace)  # noqa: S102
    run: Any = namespace.pop("run")
    run.__code__ = run.__code__.replace(co_name=name)
    return run  # type: ignore[no-any-return]


class Program:
    """The trace is rewritten in place."""

    def __init__(self, trace: Trace, options: Options) -> None:
        self.trace = trace
        optimised = optimise(trace, is_supported)
        self.kernels = [Kernel(node, options) for node in optimised.kernels]
        skips_work = optimised.skips_work or any(
            kernel.lowered.skips_work for kernel in self.kernels
        )
        warning = [kernel for kernel in self.kernels if kernel.lowered.may_warn]
        #: What the error state must allow, for kernels to behave as NumPy would under it.
        self.condition: Callable[[], bool] | None = None
        if skips_work or not all(kernel.can_redo for kernel in warning):
            self.condition = float_errors.are_quiet
        elif warning:
            self.condition = float_errors.ignores_underflow

    def link(
        self, prologue: str, names: dict[str, Any], observe: Callable[[Any, Any], None]
    ) -> Run:
        """Compile the kernels, and return the driver."""
        source = Source(self.trace, prologue=prologue)
        source.namespace.update(names)
        source.namespace.update(
            {kernel.node.attrs["name"]: kernel.load() for kernel in self.kernels}
        )
        return define(source, self.trace.name, f"<tracejit driver of {self.trace.name}>", observe)
