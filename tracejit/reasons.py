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

#: Why a trace exits where the object compiler may not have to.
INTEGER_OVERFLOW = "an integer needs more than 64 bits"

_MOVE_TO_HELPER = (
    "It ends the trace of this function, so put the statement in a function of its own, and call "
    "that outside hot loops."
)
_ONE_ARRAY_PER_FIELD = "Keep the objects' numbers in arrays, one for each field."


class Reason(enum.Enum):
    """A cause, in which `{}` stands for the detail, and a remedy.

    A remedy has to be true wherever its reason is given. `tests/report/test_advice.py` follows it.
    """

    # Graph breaks

    OPAQUE_CALL = (
        "{} cannot be traced, so it runs in Python",
        "To compile a loop around it, call it before or after that loop, or write it out in "
        "Python and NumPy.",
    )
    CALLBACK = (
        "{}, so NumPy calls it from Python",
        "To have it inlined, make it compute with numbers and arrays only, and return its results.",
    )
    OPAQUE_OPERATION = (
        "this operation on {} cannot be traced, so it runs in Python",
        "To compile a loop around it, convert the data to arrays of plain numbers beforehand.",
    )
    BYTECODE = ("the instruction {} is not traced", _MOVE_TO_HELPER)
    CONSTRUCT = ("{} is not traced", _MOVE_TO_HELPER)
    LAZY_GENERATOR = (
        "this generator runs in Python: its body needs Python, or it is not passed straight to "
        "sum, max, list or the like",
        "Write its loop in the place where its items are used.",
    )
    RECURSION = (
        "the depth of the recursion in {}() depends on the data, so it is not traced",
        "Once hot, it is compiled by itself, unless it mostly calls libraries or works on whole "
        "arrays. Then write it as a loop, with an array for any stack that it needs.",
    )
    NUMPY = ("compiled code cannot handle {}", _MOVE_TO_HELPER)
    NOT_CONSTANT = (
        "{} is needed while tracing, but depends on the data",
        "Pass it as an argument, or choose among its few values with `if`.",
    )
    NO_SNAPSHOT = (
        "{} has side effects at a point from which Python cannot resume",
        "Split it into simple statements, with a plain for loop in place of any generator.",
    )
    UNSTABLE_LOOP = (
        "the types of the variables in this loop keep changing",
        "Give each variable one type before the loop starts.",
    )
    MANY_TYPES = (
        "a variable here may have any of {} types",
        "Give it one type, or use a variable for each.",
    )

    # Operations that are traced, but keep a loop around them in Python

    LIBRARY_CALL = (
        "compiled code has no {}, so Python calls it",
        "If its arguments can be known beforehand, call it outside the loop. Otherwise write it "
        "out with loops and the functions that the coverage page lists.",
    )
    NO_NATIVE_FORM = (
        "compiled code does not handle {} with these arguments or dtypes",
        "Do it outside the loop, or in a form that the coverage page lists.",
    )
    SEPARATE_HELPER = (
        "{} is too large to inline at each call, so it is compiled by itself and Python calls it",
        "Call it from fewer places, such as from a loop in place of repeated lines.",
    )
    LIST_ARGUMENT = (
        "{} is given a list, which only Python can turn into an array",
        "Give it an array: a slice, an array expression, or one that the loop fills.",
    )
    FIELD = (
        "{} is kept in a Python object, and this loop cannot hold it in a variable",
        "Work on a local variable in the loop, and store that after it.",
    )
    FIELD_OF_MANY = ("{} belongs to another object in each iteration", _ONE_ARRAY_PER_FIELD)
    OUTER_VARIABLE = (
        "{} is a global or shared variable, and this loop cannot hold it as a local",
        "Work on a local variable in the loop, and assign this one after it.",
    )
    SEQUENCE = (
        "{} uses a list or another sequence in a way that only Python can",
        "Make an array before the loop, or one for each field of the items, and index that.",
    )
    KEYED_CONTAINER = (
        "{} uses a dict or a set",
        "Number the keys before the loop, and index an array with those numbers.",
    )
    APPENDS_OBJECT = (
        "{} is given more than a plain number",
        "Store into the rows of an array that is made before the loop.",
    )
    NEW_OBJECT = ("{} makes a Python object", "Keep its numbers in variables or in an array.")
    CARRIES_OBJECT = ("a variable here holds a Python object that varies", _ONE_ARRAY_PER_FIELD)
    OUTPUT = (
        "{} writes output, which only Python can do",
        "Store the values in an array and print them after the loop, or print from an outer loop.",
    )
    TEXT = (
        "{} works on a string",
        "Use an array of its codes in the loop, and format any text afterwards.",
    )
    LONG_INTEGER = (
        "{} works on an integer that may not fit in 64 bits",
        "Keep it within 64 bits, for example by taking remainders sooner.",
    )
    READ_AGAIN = (
        "{} has to be read from Python in each iteration",
        "Read it into a local variable before the loop.",
    )
    ARRAYS_AMONG_OBJECTS = (
        "{} works on whole arrays, in code that is compiled for its Python objects",
        "Move the array statements to a function of their own, and jit that.",
    )
    UNKNOWN_TYPE = (
        "{} works on a value whose type is not known",
        "A run may show it, so call the function and ask again. If it varies, give it one type.",
    )

    # Fallbacks

    LIMIT = (
        "it is too large to compile whole, and passed the limit of {}",
        "Calls are inlined and loops over a few objects are unrolled, so jit the functions that "
        "it calls instead, or keep those objects' numbers in arrays.",
    )
    LATE_TYPE = (
        "only a run shows what {} gives, and long loops come after it",
        "That alone is harmless, since each hot loop is traced with the types that it gets.",
    )
    HIDDEN_VARIABLES = (
        "a library that it calls may look up its variables by name, as `df.query` does",
        "Move the hot code to a function of its own.",
    )
    INSPECTS_FRAME = (
        "the function inspects its own frame (locals, eval, breakpoint or the like)",
        "Move the hot code to a function of its own, and jit that.",
    )
    COUNTS_REFERENCES = (
        "ndarray.resize counts the references to its array, which compiled code does not keep",
        "Make a new array instead, with a slice or np.concatenate.",
    )
    NO_BYTECODE = ("{} has no bytecode to trace", "Jit the Python function that has the hot loop.")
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
        "",
    )
    SHORT_CALL = (
        "a call does too little to repay its guards, and is quickest as it is",
        "If a loop calls it, jit the function that holds the loop.",
    )
    RETRACES = ("it kept retracing: {}", "Keep types and constant arguments steady.")
    EXITS = ("compiled code kept handing over to Python: {}", "Test for that case before the call.")
    NO_MEMORY = (
        "there is too little memory to compile it ({})",
        "Raise the process's memory limit, such as ulimit -v.",
    )
    NO_EXECUTABLE_MEMORY = (
        "this process may not make memory executable, so it cannot run compiled code",
        "Allow that, for example with systemd's MemoryDenyWriteExecute=no.",
    )
    SELF_TEST = (
        "compiled code has not passed its self-test on this machine: {}",
        "Please report this with the output of `tracejit info`. "
        "TRACEJIT_SELF_TEST=0 skips the test.",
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
    #: The operation that is to blame, if the reason only names a consequence.
    because: Note | None = None

    @property
    def cause(self) -> str:
        text = str(self.reason.value[0].format(self.detail))
        if self.because is None or self.because.where is None:
            return text
        return f"{text}: at {self.because.where.place}, {self.because.cause}"

    @property
    def remedy(self) -> str:
        own: str = self.reason.value[1]
        return self.because.remedy if self.because else own

    def __str__(self) -> str:
        kind = "Fallback" if self.is_fallback else "Graph break"
        text = textwrap.fill(f"{kind}: {self.cause}. Results are unaffected. {self.remedy}", 76)
        return "\n".join([*quote((self.because or self).where), text])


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
