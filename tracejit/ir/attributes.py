"""What a node may carry beside its inputs. A flag that is absent is false."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tracejit.ir.nest_attributes import NestAttributes
from tracejit.ir.python.attributes import PythonAttributes

if TYPE_CHECKING:
    from tracejit.ir.nodes import Node, Snapshot, Watch
    from tracejit.ir.values import Operand, Value


class Attributes(PythonAttributes, NestAttributes, total=False):
    # Control
    index: Value  # LOOP: counts its trips from zero
    target: Node  # JUMP: the region that it leaves or repeats
    rare: bool  # IF: seldom taken

    # Exits
    why: str  # what failed, in the user's terms
    deferred: bool  # CHECK: the code after it is safe either way, so it may move down
    expected: bool  # EXIT: a graph break, which has been reported already
    proves: dict[Value, Any]  # CHECK: the ranges that hold after it

    # Polls
    anchors: dict[Any, Any]  # POLL, while tracing: since when each part of the world is unchanged
    watches: list[Watch]  # POLL: it exits unless these still hold
    redo: Snapshot  # POLL: an older snapshot that is still in force
    read_ahead: list[Value]  # POLL: inputs that were read before the loop, in place of inside it
    patient: bool  # POLL: its exit undoes work, so it leaves a while for an outer poll to come
    atomic: bool  # LOOP: it is part of one NumPy function, and has no poll
    #: CHECK: that an iteration is short enough to run several between polls. The entry GUARD: the
    #: trace is for a loop where that check failed.
    long_turns: bool

    # Arrays and scalars
    data: bool  # no example of its value can be had
    scalar: bool  # MAP: an operator on scalars, and not the ufunc
    python: Any  # MAP: the function of Python's that defines it
    on_this_path: bool  # MAP: its range rests on the branches and checks before it
    either: bool  # MAP: its last two operands are equal, and a pass picks one
    check: Node  # MAP: shows that NumPy copies too; needless if nobody could tell
    keep: bool  # MAP: it has to get memory
    slice: bool  # IOTA: it counts along an axis that an index left whole
    inferred: int | None  # ALIAS: the axis whose size a reshape was given as -1
    axes: Any  # REDUCE: a tuple of them
    product: bool  # REDUCE: it stands for a matrix product
    batch: int  # ROUTINE: the number of axes that are broadcast
    visible: bool  # a write that no snapshot from before it survives
    distinct: bool  # a write whose elements no other iteration touches

    # Gradients
    backward: bool  # it is part of a backward pass, which never warns
    strong: bool  # ROUTINE: a product in which zero wins; see `ir/strong_zeros.py`
    stop: bool  # no gradient passes
    custom: bool  # Python that is part of a custom gradient's function
    fleeting: bool  # PYTHON: it is pure, but what it reads may have changed by the time of a replay
    arguments: list[Operand]  # what a custom gradient's rule answers for
    captured: list[Operand]  # what else that rule reads
    rule: Any  # its region, its upstream gradient, and its own names for `captured`
    reads: list[Any]  # the Variables that a call may read
    fork: bool  # BLOCK: a branch that a replay made
    segment: bool  # LOOP: it is part of a checkpointed one
    error: Exception  # EXIT: why there is no gradient

    # Kernels
    name: str
    keeps: list[Value]  # the driver's values that its exits need
    watched: list[Value]  # those that its polls need, which it is given after its inputs
    twins: dict[Value, list[Value]]  # for a result, the values that may be the same object
    rebinds: bool  # PYTHON: a statement that gives such a result its twin's object
