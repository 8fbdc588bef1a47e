"""The op table: for each op, its operands, traits, attributes and stages.

Code asks the table in place of listing ops or counting inputs:

    node.op.writes          # a trait
    node.indices            # an operand, by the name that its row gives it
    node.visible            # an attribute, declared in `attributes.py`

`verifier.py` holds every node to its row. A new op needs a row here, its meaning in
`python/expressions.py`, and an `emit_` method in the backend if it may be in a loop nest.
"""

from __future__ import annotations

import enum

from tracejit.ir import attributes as has
from tracejit.ir import nest_attributes as lowered
from tracejit.ir.python import attributes as python


class Stage(enum.Flag):
    """The forms that a program takes on its way to machine code."""

    #: As the tracer recorded it, or as a pass before partitioning left it.
    TRACE = enum.auto()
    #: After partitioning, the part that runs as Python.
    DRIVER = enum.auto()
    #: After partitioning, the body of a KERNEL. It still has whole-array ops.
    KERNEL = enum.auto()
    #: A lowered kernel: loops over scalars, which write raw memory.
    NEST = enum.auto()


class Traits:
    """The properties of an op that passes ask about. A row names those that hold."""

    #: Has no consequence but floating-point flags, and one result. A ROUTINE may have more.
    is_pure = False
    #: Its result shares the memory of `array`.
    is_view = False
    #: Changes the elements of `array`.
    writes = False
    #: Reads or writes the one element at `indices`.
    accesses_element = False
    #: Takes time in proportion to an array's size. So does a MAP with an array result.
    is_array_work = False
    #: Applies `fn`, if it has one, to numbers, and so may raise floating-point flags.
    computes = False
    #: Changes a Python object from inside a kernel. Such ops keep their order.
    changes_object = False
    #: Needs the interpreter.
    runs_python = False
    #: Its results may be arrays that exist already, under other names.
    may_return_existing = False

    #: Has a body.
    is_region = False
    #: A region that is part of the program's control flow.
    is_control_flow = False
    #: A JUMP may name it, and gives its results their values.
    is_jump_target = False
    #: Gives values to the results of a jump target.
    passes_values = False
    #: Control never reaches the node after it.
    ends_region = False
    #: May hand the call to CPython at its snapshot, if it has one.
    may_exit = False
    #: Exits because the trace does not cover what the program does next.
    is_side_exit = False
    #: Exits because of a signal, or another event from outside the program.
    takes_interrupts = False
    #: May exit or warn, but has no result and changes nothing that the program can read.
    only_checks = False


_T, _D, _K, _N = Stage
_PYTHON, _UNLOWERED, _ALL = _T | _D, _T | _D | _K, _T | _D | _K | _N


class Op(Traits, enum.Enum):
    """A row is: name, stages, operands, traits, then the classes that declare its attributes.

    In the operands, `*name` takes all the rest and `name?` may be missing. The operands of an
    array op are already cast and broadcast.
    """

    stages: Stage
    #: Where each named operand is in `Node.inputs`.
    operands: dict[str, int | slice]
    #: The least and the most inputs. None sets no limit.
    arity: tuple[int, int | None]
    attributes: tuple[type, ...]

    def __new__(cls, name: str, *row: object) -> Op:
        op = object.__new__(cls)
        op._value_ = name
        return op

    def __init__(
        self, name: str, stages: Stage, operands: str, traits: str, *attributes: type
    ) -> None:
        self.stages, self.attributes, names = stages, attributes, operands.split()
        self.operands = {
            each.strip("*?"): slice(k, None) if each[0] == "*" else k
            for k, each in enumerate(names)
        }
        least = sum(each.isidentifier() for each in names)
        self.arity = least, None if "*" in operands else len(names)
        for trait in traits.split():
            assert trait in vars(Traits), trait
            setattr(self, trait, True)

    __hash__ = object.__hash__

    # fmt: off
    #: Applies the element op `fn`; see `elements.py`.
    MAP = "map", _ALL, "*arguments", "is_pure computes", has.MapAttrs
    #: 0, 1, 2, ... along one axis.
    IOTA = "iota", _UNLOWERED, "", "is_pure is_array_work", has.IotaAttrs
    #: Combines elements with the element op `fn`.
    REDUCE = "reduce", _UNLOWERED, "array", "is_pure is_array_work computes", has.ReduceAttrs
    #: The indices are polynomials in `AXES`.
    VIEW = "view", _UNLOWERED, "array *indices", "is_pure is_view"
    #: The same memory, read anew as `fn` says: RESHAPE, REAL, IMAG, VIEW or FIELD.
    ALIAS = "alias", _UNLOWERED, "array", "is_pure is_view", has.AliasAttrs
    #: An array of records takes its dtype object as an operand, since that can be changed.
    ALLOC = "alloc", _ALL, "descriptor?", "is_pure", lowered.AllocationAttrs
    LOAD = "load", _ALL, "array *indices", "is_pure accesses_element", lowered.AccessAttrs
    STORE = ("store", _ALL, "array value *indices", "writes accesses_element",
             has.WriteAttrs, lowered.AccessAttrs)
    #: The value is a scalar, or has the array's shape.
    ASSIGN = "assign", _UNLOWERED, "array value mask?", "writes is_array_work", has.WriteAttrs
    #: Each subscript is an index or an array of them.
    GATHER = "gather", _UNLOWERED, "array *subscripts", "is_pure is_array_work"
    #: With `fn`, the value is combined with the element that is there.
    SCATTER = ("scatter", _UNLOWERED, "array value *subscripts", "writes is_array_work computes",
               has.WriteAttrs)
    #: Calls `fn`: a generalised ufunc such as matmul, or one of `compiled_routines.py`.
    ROUTINE = ("routine", _ALL, "*arguments", "is_pure is_array_work computes",
               has.RoutineAttrs, python.PythonAttrs)
    #: Appends scalars to a list.
    APPEND = ("append", _ALL, "container *arguments", "changes_object",
              has.WriteAttrs, python.PythonAttrs)
    #: Calls the random generator's method `fn`.
    DRAW = ("draw", _ALL, "generator *arguments", "changes_object",
            has.WriteAttrs, python.PythonAttrs)

    #: The Python operation `fn`.
    PYTHON = ("python", _PYTHON, "*arguments", "runs_python may_exit may_return_existing",
              has.ExitAttrs, python.PythonAttrs, python.StepAttrs)
    #: Reads from outside and tests what it finds.
    GUARD = "guard", _PYTHON, "", "runs_python may_exit is_region", has.ExitAttrs, python.GuardAttrs
    #: The test `fn`, in a guard.
    REQUIRE = "require", _PYTHON, "*arguments", "only_checks", python.StepAttrs
    #: Runs as machine code.
    KERNEL = "kernel", _D, "*arguments", "is_region", has.KernelAttrs

    #: A jump to it leaves with its results. No region falls off its end, but a nest's loop may.
    BLOCK = ("block", _ALL, "", "is_region is_control_flow is_jump_target may_return_existing",
             has.BlockAttrs)
    #: A jump to it starts the next iteration. The trip count is None if it has no limit.
    LOOP = ("loop", _ALL, "trip_count *passed",
            "is_region is_control_flow is_jump_target passes_values may_return_existing",
            has.LoopAttrs, lowered.NestLoopAttrs)
    IF = "if", _ALL, "condition", "is_region is_control_flow", has.IfAttrs
    JUMP = "jump", _ALL, "*passed", "passes_values ends_region", has.JumpAttrs
    #: Exits unless the condition holds.
    CHECK = ("check", _ALL, "condition", "may_exit is_side_exit only_checks",
             has.ExitAttrs, has.CheckAttrs)
    #: Warns of an integer overflow if the condition holds.
    WARN = "warn", _ALL, "condition", "only_checks"
    EXIT = "exit", _ALL, "", "may_exit is_side_exit ends_region", has.ExitAttrs
    #: Lets signal handlers and other threads run, at the top of a loop. In a nest it may stand
    #: before a block of iterations, and the position is the first of them. If it has a result, that
    #: is true in the iteration before each one in which it lets anything run.
    POLL = ("poll", _ALL, "position?", "may_exit takes_interrupts only_checks",
            has.ExitAttrs, has.PollAttrs)
    #: The snapshot to exit to if a signal or a `MemoryError` interrupts the nodes after it.
    SAFEPOINT = "safepoint", _ALL, "", "may_exit takes_interrupts only_checks", has.ExitAttrs
    RETURN = "return", _PYTHON, "value", "ends_region"

    #: Makes an accumulator for the element op `fn`, which starts from the value.
    BEGIN = "begin", _N, "value", ""
    ACCUMULATE = "accumulate", _N, "accumulator value position?", "computes"
    #: Gives the total, and for ARGMIN and ARGMAX its position too.
    FINISH = "finish", _N, "accumulator", ""
    FREE = "free", _N, "array", ""
    # fmt: on


class Fn(enum.StrEnum):
    """What a node's `fn` can name that is not one of NumPy's ufuncs."""

    # Element ops, each of which has a row in `elements.py`.
    CAST = enum.auto()  # also copies and broadcasts
    WHERE = enum.auto()
    REAL = enum.auto()
    IMAG = enum.auto()
    COMPLEX = enum.auto()  # of a real and an imaginary part
    PYTHON_DIVIDE = enum.auto()  # by CPython's formula for complex numbers
    ADD_OVERFLOWS = enum.auto()
    SUBTRACT_OVERFLOWS = enum.auto()
    MULTIPLY_OVERFLOWS = enum.auto()
    STRONG_MULTIPLY = enum.auto()  # see `strong_zeros.py`
    STRONG_DIVIDE = enum.auto()
    LIBM_ERF = "libm.erf"
    LIBM_ERFC = "libm.erfc"
    LIBM_LOG = "libm.log"
    LIBM_REMAINDER = "libm.remainder"
    LIBM_FMA = "libm.fma"
    GAMMA = enum.auto()  # these two by CPython's formulas
    LGAMMA = enum.auto()
    WITHIN = enum.auto()  # 0 <= index < size
    CLAMP = enum.auto()  # an index, or the last one if it is out of range
    TASK_COUNT = enum.auto()  # (work, least work of a task, most tasks) -> tasks
    SHARE = enum.auto()  # (iterations, task, tasks) -> the task's first iteration

    # Only reductions.
    ARGMIN = enum.auto()
    ARGMAX = enum.auto()

    # Only aliases.
    RESHAPE = enum.auto()
    VIEW = enum.auto()  # as another dtype
    FIELD = enum.auto()  # the numbers at some offset in each element, as `getfield` gives them
