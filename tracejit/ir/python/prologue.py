"""What a driver does between its entry guard and its body."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tracejit.ir.support import Signal


class Gate(NamedTuple):
    """Makes the driver return `refusal`, unless `is_open()` is true."""

    is_open: Callable[[], object]
    refusal: Signal


class DriverPrologue(NamedTuple):
    """A call passes each gate, is counted, and then runs the body or returns `outcome`."""

    gates: tuple[Gate, ...] = ()
    count_call: Callable[[], object] | None = None
    outcome: Signal | None = None
    #: If given, it is called once in each call, just before the first kernel that the call runs.
    count_first_kernel: Callable[[], object] | None = None

    def lines(self, namespace: dict[str, Any]) -> Iterator[str]:
        """The source lines. What they name is added to `namespace`."""
        for k, (is_open, refusal) in enumerate(self.gates):
            namespace.update({f"gate{k}": is_open, refusal.name: refusal})
            yield f"if not gate{k}(): return {refusal.name}"
        if self.count_call is not None:
            namespace["count"] = self.count_call
            yield "count()"
        if self.count_first_kernel is not None:
            namespace["count_first_kernel"] = self.count_first_kernel
            yield "is_first_kernel = True"
        if self.outcome is not None:
            namespace[self.outcome.name] = self.outcome
            yield f"return {self.outcome.name}"

    def lines_before_kernel(self) -> Iterator[str]:
        if self.count_first_kernel is not None:
            yield "if is_first_kernel: is_first_kernel = False; count_first_kernel()"
