"""Where the work of each source line runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

from tracejit.hidden_frames import is_ours
from tracejit.ir.nodes import Location, Node, Trace, walk
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.values import is_array
from tracejit.lowering.schedule import Transform
from tracejit.reasons import Note

if TYPE_CHECKING:
    from tracejit.backend.builder import Module
    from tracejit.lowering.lower import Lowered

_NO_WORK = {
    Op.GUARD,
    Op.BLOCK,
    Op.JUMP,
    Op.EXIT,
    *(op for op in Op if op.is_view or op.only_checks),
}


class KernelStages(Protocol):
    """A kernel as a node of the trace, as loop nests, and as LLVM's text."""

    node: Node

    @property
    def lowered(self) -> Lowered: ...
    @property
    def module(self) -> Module: ...


@dataclass(frozen=True)
class Placement:
    """One place where some of a line's work runs, such as a kernel or Python."""

    #: "native", "library", "python" or "break".
    kind: str
    name: str
    vectorised: bool = False
    #: 1 if it would use threads on larger arrays, and 2 if it does on the traced ones.
    threaded: int = 0
    #: A routine of NumPy's that a kernel calls.
    routine: str = ""

    def __str__(self) -> str:
        marks = ["vectorised"] * self.vectorised + [[], ["threaded if larger"], ["threaded"]][
            self.threaded
        ]
        marks += [f"calls {self.routine}"] * bool(self.routine)
        return f"{self.name} {', '.join(marks)}".rstrip()


class Placements:
    """The placements of every source line of a trace and of its regions."""

    def __init__(self, notes: Sequence[Note], causes: Sequence[Note]) -> None:
        """`notes` are the breaks and fallbacks, and `causes` what keeps hot loops in Python."""
        #: By file, function and line, and then by name.
        self.lines: dict[tuple[str, str, int], dict[str, Placement]] = {}
        self._breaks = {note.where for note in (*notes, *causes)}
        self._notes, self._causes = notes, causes
        self._names: dict[Node, tuple[KernelStages, str]] = {}

    def add_trace(
        self, trace: Trace, kernels: Sequence[KernelStages], names: Sequence[str]
    ) -> None:
        """Label the lines of a trace that is compiled."""
        self._names |= {x.node: (x, name) for x, name in zip(kernels, names, strict=True)}
        self._driver(trace.body)

    def add_label(self, where: Location | None, kind: str, label: str) -> None:
        """Label one line, and not the calls that led to it."""
        self._add(where and replace(where, caller=None), Placement(kind, label))

    def add_notes(self) -> None:
        for note in self._notes:
            self._add(
                note.where, Placement("break", "FALLBACK" if note.is_fallback else "GRAPH BREAK")
            )
        for note in self._causes:
            if note not in self._notes:
                self._add(note.where, Placement("break", "NEEDS PYTHON"))

    def _add(self, where: Location | None, placement: Placement | None) -> None:
        if where is None or is_ours(where.file):
            return
        found = self.lines.setdefault((where.file, where.function, where.line), {})
        if placement is not None:
            old = found.get(placement.name, placement)
            found[placement.name] = replace(
                placement,
                vectorised=old.vectorised or placement.vectorised,
                threaded=max(old.threaded, placement.threaded),
                routine=old.routine or placement.routine,
            )
        if where.caller and where.caller.caller:  # The outermost caller is only the `def`.
            self._add(where.caller, placement if placement and placement.kind != "python" else None)

    def _driver(self, body: Sequence[Node]) -> None:
        for node in body:
            if node.op is Op.KERNEL:
                self._kernel(*self._names[node])
                continue
            self._add(node.where, self._in_driver(node))
            if node.op is not Op.GUARD:
                self._driver(node.body)

    def _in_driver(self, node: Node) -> Placement | None:
        if node.op in _NO_WORK or node.op is Op.RETURN or node.where in self._breaks:
            return None
        if node.op is Op.LOOP:
            return Placement("python", "loop in Python")
        if node.effect:
            return Placement("python", "effect in Python")
        if py.stubbed_call(node) or any(map(is_array, (*node.inputs, *node.results))):
            return None if node.removable else Placement("library", "library call")
        is_bookkeeping = node.removable or any(x.is_size for x in node.results)
        return None if is_bookkeeping else Placement("python", "Python")

    def _kernel(self, kernel: KernelStages, name: str) -> None:
        placement = Placement("native", name)
        for node in walk(kernel.node.body):
            is_size = node.results and all(value.is_size for value in node.results)
            self._add(node.where, None if node.op in _NO_WORK or is_size else placement)
            if node.op is Op.ROUTINE:
                self._add(node.where, replace(placement, routine=node.fn.__name__))
        for transform, loop, argument in kernel.lowered.schedule:
            if transform is Transform.VECTORISE:
                marked = replace(placement, vectorised=True)
            elif transform is Transform.THREADS:
                marked = replace(placement, threaded=1 + argument.is_likely)
            elif transform is Transform.WAVEFRONT:
                marked = replace(placement, threaded=2)
            else:
                continue
            for where in loop.lines:
                if placement.name in self.lines.get((where.file, where.function, where.line), ()):
                    self._add(where, marked)
