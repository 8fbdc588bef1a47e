"""Every reason for leaving work to Python, in the user's terms."""

from __future__ import annotations

import enum
import linecache
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracejit.ir.nodes import Location

#: The versions whose bytecode `frontend/bytecode/` reads.
OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)
PYTHONS = "CPython {}.{} to {}.{}".format(*OLDEST_PYTHON, *NEWEST_PYTHON)


class Reason(enum.Enum):
    """A cause, in which `{}` stands for the detail, and a remedy."""

    OPAQUE_CALL = (
        "{} cannot be traced, so it runs in Python",
        "To keep a loop native, move the call out of it.",
    )
    OPAQUE_OPERATION = (
        "this operation on {} cannot be traced, so it runs in Python",
        "To keep a loop native, move it out, or use numbers, plain arrays, lists and dicts.",
    )
    BYTECODE = ("the instruction {} is not traced", "Move that statement to a helper function.")
    CONSTRUCT = ("{} is not traced", "Move that statement to a helper function.")
    LAZY_GENERATOR = (
        "this generator runs in Python: its body needs Python, or it is not passed straight to "
        "sum, max, list or the like",
        "Build a list, or write its loop in place.",
    )
    RECURSION = (
        "the depth of the recursion in {}() depends on the data, so it runs in Python",
        "Write it as a while loop.",
    )
    NUMPY = ("{} has no lowering", "It runs in NumPy; the code around it is still compiled.")
    NOT_CONSTANT = (
        "{} is needed while tracing, but depends on the data",
        "Compute it before the call and pass it as an argument.",
    )
    NO_SNAPSHOT = (
        "{} has side effects at a point from which Python cannot resume",
        "Write it as a plain for loop.",
    )
    UNSTABLE_LOOP = (
        "the types of the variables in this loop keep changing",
        "Give each variable one type before the loop starts.",
    )
    LIMIT = ("tracing passed the limit of {}", "Split the function, or use a loop.")
    INSPECTS_FRAME = (
        "the function inspects its own frame (locals, eval, breakpoint or the like)",
        "Move that part to a function of its own.",
    )
    COUNTS_REFERENCES = (
        "ndarray.resize counts the references to its array, which compiled code does not keep",
        "Pass refcheck=False, or use np.resize.",
    )
    NO_BYTECODE = ("{} has no bytecode to trace", "Jit a plain function that calls it.")
    GENERATOR = ("it is a generator or coroutine function", "Jit the helpers that it calls.")
    PYTHON_VERSION = ("Python {} is not supported", f"Use {PYTHONS}.")
    REPLACED_BUILTIN = (
        "the builtin {} has been replaced, and the compiler itself relies on it",
        "Patch the name in your own module, not in builtins.",
    )
    RAISES = ("the call raises an exception: {}", "Plain Python raises it too.")
    ERROR_STATE = (
        "floating-point errors must stop or call out at the exact operation ({})",
        "Use np.errstate with 'warn' or 'ignore', and no 'error' filter for RuntimeWarning.",
    )
    NO_GAIN = (
        "most of its work is a loop that needs Python at each step, and is quickest as it is",
        "Keep that loop's data in arrays and local variables.",
    )
    RETRACES = ("it kept retracing: {}", "Keep types and constant arguments steady.")
    EXITS = ("compiled code kept handing over to Python: {}", "Avoid that case in hot calls.")
    NO_MEMORY = (
        "there is too little memory to compile it ({})",
        "Raise the process's memory limit, such as ulimit -v.",
    )
    NO_EXECUTABLE_MEMORY = (
        "this process may not make memory executable, so it cannot run compiled code",
        "Allow that, for example with systemd's MemoryDenyWriteExecute=no.",
    )
    NO_THREADS = (
        "no more threads can be started, so compiled code runs on fewer than it could use",
        "Raise the process's limits on threads and memory, such as ulimit -u and ulimit -v.",
    )
    COMPILER_FAULT = ("the compiler failed: {}", "Please report this as a bug in tracejit.")


@dataclass(frozen=True)
class Note:
    """One graph break or fallback."""

    reason: Reason
    detail: str = ""
    where: Location | None = None
    #: The whole call runs in Python, not just this part of it.
    is_fallback: bool = False

    @property
    def cause(self) -> str:
        return str(self.reason.value[0].format(self.detail))

    @property
    def remedy(self) -> str:
        return str(self.reason.value[1])

    def __str__(self) -> str:
        kind = "Fallback" if self.is_fallback else "Graph break"
        text = textwrap.fill(f"{kind}: {self.cause}. Results are unaffected. {self.remedy}", 76)
        return "\n".join([*quote(self.where), text])


def quote(where: Location | None) -> list[str]:
    """The lines that show a place in the user's program."""
    if where is None:
        return []
    lines = [f"{where.place}, in {where.function}"]
    source = linecache.getline(where.file, where.line).rstrip()
    if source:
        lines.append("    " + source.lstrip())
        if where.columns:
            start, stop = (len(source.encode()[:n].decode(errors="ignore")) for n in where.columns)
            indent = len(source) - len(source.lstrip())
            lines.append("    " + " " * (start - indent) + "^" * (stop - start))
    return lines


class TraceError(Exception):
    """Raised under `strict=True` in place of a graph break or a fallback."""

    __module__ = "tracejit"


class Unsupported(Exception):
    """The tracer cannot follow the program here."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason.value[0].format(detail))
        self.reason, self.detail = reason, detail
        self.where: Location | None = None


class Unavailable(Exception):
    """The system denies something that compiling needs. It is no fault of the compiler's."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason.value[0].format(detail))
        self.reason, self.detail = reason, detail


class ProgramRaises(Exception):
    """The user's program raises or warns here, so CPython must be the one to run it."""
