"""`GradientTape` in plain Python.

The tape has no derivative rules of its own. It walks its log backwards, and gets each call's
vector-Jacobian product from the machinery of `grad`, as the gradient of `sum(output * cotangent)`.
That gradient is itself a call that an outer tape can log, which gives higher derivatives.
"""

from __future__ import annotations

import contextlib
from typing import Any

from tracejit.autodiff import tracing, trees
from tracejit.autodiff.differentiate import run_gradient, trace_gradient
from tracejit.autodiff.errors import NEVER_READ, GradientError
from tracejit.autodiff.inlined import inlined
from tracejit.autodiff.tape import intercept
from tracejit.autodiff.tape.intercept import Recorded, Watched
from tracejit.autodiff.tape.log import Log, LoggedCall, LoggedValue, open_logs, recording_to
from tracejit.declarations import declare
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym
from tracejit.ir.originals import np
from tracejit.runtime.eager import eager


class GradientTape:
    """Records what a `with` block computes from Variables and watched arrays."""

    __module__ = "tracejit"

    def __init__(self) -> None:
        self._log = Log()
        self._scope: contextlib.ExitStack | None = None

    def __getattr__(self, name: str) -> Any:
        if name in ("_log", "_scope"):  # A traced tape that outlives its call has no log.
            raise GradientError("a tape cannot be used after the jitted call that made it.")
        raise AttributeError(f"'GradientTape' object has no attribute {name!r}")

    def __enter__(self) -> GradientTape:
        if self._scope is not None:
            raise RuntimeError("this tape is already open")
        self._log.latest.clear()
        self._scope = contextlib.ExitStack()
        self._scope.enter_context(recording_to((*open_logs.get(), self._log)))
        self._scope.enter_context(eager())  # Compiled code would hide its NumPy calls.
        return self

    def __exit__(self, *_: object) -> None:
        scope, self._scope = self._scope, None
        if scope is not None:
            scope.close()

    def watch(self, value: Any) -> Any:
        """A copy of an array, a float or a container of them, whose uses are recorded."""
        if self._scope is None:
            raise GradientError("watch needs an open tape. Call it inside the with block.")
        return trees.mapped(value, self._watch)

    def _watch(self, leaf: Any) -> Any:
        if leaf is None:
            return None
        _need_real(leaf, "a value to differentiate by")
        if isinstance(leaf, Watched):
            return leaf
        copy = intercept.record(_copy, (leaf,), {})
        copy = copy if type(copy) is Recorded else Recorded(LoggedValue(copy))
        self._log.known.add(copy._version)
        return copy

    def gradient(self, target: Any, sources: Any) -> Any:
        """The gradient of a scalar by each source, in containers like those of `sources`."""
        versions = trees.mapped(sources, self._source)
        _need_real(target, "the value to differentiate")
        if np.shape(intercept.value_of(target)):
            raise GradientError(
                f"the value to differentiate must be a scalar, but it has shape {target.shape}. "
                "Reduce it first, for instance with .sum()."
            )
        end = self._log.latest.get(target) if isinstance(target, Watched) else None
        end = target._version if type(target) is Recorded else end
        if end not in self._log.known:
            raise GradientError(
                "the value was not computed from a Variable or a watched array while the "
                "tape was open."
            )
        return self._gradient(end, versions)

    def _gradient(self, end: LoggedValue, versions: Any) -> Any:
        needed = set(trees.leaves(versions))
        calls = list(self._log.calls)
        for logged in calls:
            if not needed.isdisjoint(
                x for x in trees.leaves(logged.arguments) if type(x) is LoggedValue
            ):
                needed.update(filter(None, logged.outputs))
        adjoints: dict[LoggedValue | None, Any] = {end: np.result_type(end.value).type(1)}
        outer = tuple(log for log in open_logs.get() if log is not self._log)
        with recording_to(outer), np.errstate(all="ignore"):  # The forward calls have warned.
            for logged in reversed(calls):
                if any(output in adjoints for output in logged.outputs):
                    _propagate(logged, needed, adjoints)
            return trees.mapped(versions, lambda version: _gradient_of(version, adjoints))

    def _source(self, leaf: Any) -> LoggedValue | None:
        if leaf is None:
            return None
        _need_real(leaf, "a value to differentiate by")
        if isinstance(leaf, Watched):
            if leaf not in self._log.first:
                raise GradientError(NEVER_READ)
            return self._log.first[leaf]
        if type(leaf) is not Recorded or leaf._start not in self._log.known:
            raise GradientError(
                "a source was not watched. Write x = tape.watch(x) inside the with block, and "
                "use that x both to compute and as the source."
            )
        return leaf._start


def _need_real(leaf: Any, role: str) -> None:
    value = intercept.value_of(leaf)
    if not isinstance(value, np.ndarray | np.number | np.bool_ | int | float | complex):
        raise tracing.not_a_number(role, type(value))
    if np.result_type(value).kind != "f":
        raise tracing.not_real(role, np.result_type(value))


@inlined
def _copy(value: Any) -> Any:
    return value.copy(order="K") if isinstance(value, np.ndarray) else value


@inlined
def _inner_product(call: Any, function: Any, cotangents: tuple[Any, ...]) -> Any:
    """Make the call again. The gradient of this scalar is its vector-Jacobian product."""
    result = function(*call[0], **call[1])
    total = 0.0
    for output, cotangent in zip(_flattened(result), cotangents):  # noqa: B905
        if cotangent is not None:
            total = total + np.sum(output * cotangent)
    return total


def _flattened(tree: Any) -> tuple[Any, ...]:
    return tuple(trees.leaves(tree))


def _pull_back(call: Any, function: Any, cotangents: Any, chosen: tuple[bool, ...]) -> Any:
    """The cotangents of the `chosen` leaves of a call's arguments, given those of its outputs."""
    return run_gradient(_inner_product, (call, function, cotangents), {}, 0, False, chosen)[1]


def _propagate(
    logged: LoggedCall, needed: set[LoggedValue | None], adjoints: dict[LoggedValue | None, Any]
) -> None:
    """Add one call's share to the adjoints of those of its inputs that are `needed`."""
    inputs = trees.leaves(logged.arguments)
    chosen = tuple(type(x) is LoggedValue and x in needed for x in inputs)
    if not any(chosen):
        return
    call = trees.mapped(logged.arguments, lambda x: Recorded(x) if type(x) is LoggedValue else x)
    cotangents = tuple(adjoints.get(output) for output in logged.outputs)
    try:
        gradients = intercept.record(_pull_back, (call, logged.function, cotangents, chosen), {})
    except GradientError as error:
        raise GradientError(error.cause, logged.where) from None
    for version, gradient in zip(inputs, trees.leaves(gradients), strict=True):
        if gradient is not None:
            adjoints[version] = adjoints[version] + gradient if version in adjoints else gradient


def _gradient_of(version: LoggedValue | None, adjoints: dict[LoggedValue | None, Any]) -> Any:
    """A source's adjoint as the user gets it: in memory of its own, and zero if it has none."""
    if version is None:
        return None
    gradient = adjoints.get(version, np.zeros_like(version.value))
    if type(gradient) is Recorded:
        return gradient
    return (
        np.array(gradient)
        if isinstance(version.value, np.ndarray)
        else type(version.value)(gradient)
    )


def _trace_pull_back(
    t: Tracer, call: Sym, function: Sym, cotangents: Sym, chosen: tuple[bool, ...]
) -> Sym:
    return trace_gradient(t, _inner_product, (call, function, cotangents), {}, 0, False, chosen)[1]


declare(_flattened, call=lambda t, tree: tuple(trees.traced_leaves(t, tree)))
declare(_pull_back, call=_trace_pull_back)
