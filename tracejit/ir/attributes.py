"""The attributes of each op, with their defaults. The op table says which op has which.

`Node` inherits all of these classes, so any attribute can be read from any node, and gives its
default where the op has no such attribute. Test a flag by its truth, as in `node.visible`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracejit.ir.nodes import Node, Snapshot, Watch
    from tracejit.ir.values import Value

#: The default of an attribute that its own op always has. On any other op it reads as None.
REQUIRED: Any = None
EMPTY: Mapping[Any, Any] = MappingProxyType({})


class CommonAttrs:
    """What a node of any op may have."""

    #: Never warns, whatever floating-point flags it raises.
    quiet = False
    #: A step that NumPy takes within the call that another node stands for, such as a test for NaT.
    implied = False
    #: The flags of which it does not warn, since a library computes it under `np.errstate`.
    muted = 0
    #: Belongs to the transformation that recorded the node. No other code looks inside.
    annotation: Any = None


class MapAttrs:
    #: The tracer cannot compute an example of the result.
    data = False
    #: Follows the rules of an operator on scalars, and not those of the ufunc.
    scalar = False
    #: The Python function that defines the result, where that is not the ufunc.
    python: Any = None
    #: Arithmetic on Python's floats whose flags NumPy reports, as it does under `np.vectorize`.
    reported = False
    #: The result's range rests on the branches and checks before the node.
    on_this_path = False
    #: It runs so seldom that it can afford to compute its operands again.
    seldom = False
    #: The last two operands are equal, and a pass picks the cheaper.
    either = False
    #: For a copy, the CHECK that NumPy copies too. That is needless if nobody could tell.
    check: Node | None = None


class IotaAttrs:
    #: Counts along an axis that a subscript left whole.
    whole_axis = False


class ReduceAttrs:
    axes: tuple[int, ...] = ()
    #: Stands for a matrix product.
    product = False
    #: As for a map.
    seldom = False


class AliasAttrs:
    #: The axis whose size a reshape was given as -1.
    inferred: int | None = None
    #: Where a field starts in its record, in bytes.
    offset = 0


class RoutineAttrs:
    #: The number of leading axes that are broadcast.
    batch = 0
    #: If it is not the last, the one axis of each array that is not broadcast.
    axis: int | None = None
    #: It overwrites so many operands, and so is given copies, which are its first results.
    in_place = 0
    #: A product in which zero wins over NaN; see `strong_zeros.py`.
    strong = False


class WriteAttrs:
    #: The write changes memory that an earlier snapshot can see, and so invalidates it.
    visible = False
    #: No other iteration touches the same elements.
    distinct = False


class LoopAttrs:
    #: Counts the iterations from zero. A loop with no trip count may lack it.
    index: Value = REQUIRED
    #: Part of one NumPy function, and so without a poll.
    atomic = False
    #: Groups of results whose values from one iteration are not read by the next, but only kept if
    #: that assigns no others. The first of a group is a count, which changes if they are assigned.
    last_values: Sequence[Sequence[Value]] = ()
    #: For each such count, the serial at which an iteration has assigned the group.
    last_stores: Mapping[Value, int] = EMPTY
    #: On the outermost loop of a promotion: the slots that make its pending stores.
    slots: Sequence[Value] = ()
    #: It also reads such a place, as in `self.n += 1`. Its kernel then keeps the GIL between looks.
    updates = False


class BlockAttrs:
    #: It works ahead, on memory of its own, and its one result says whether that worked. The result
    #: is also false if it raises a floating-point flag, which is dropped. It may assume that the
    #: kernel's inputs are apart: where they may not be, as in the evaluator, it is skipped.
    speculative = False


class IfAttrs:
    #: Seldom taken.
    rare = False


class JumpAttrs:
    #: The BLOCK to leave or the LOOP to repeat. The tracer sets it once that region is known.
    target: Node = REQUIRED


class ExitAttrs:
    """For every op that may exit."""

    #: The cause, in the user's terms.
    why = ""
    #: The exit is no surprise: it is a graph break that has been reported, or an interrupt.
    expected = False
    #: A CHECK tests that an iteration is short enough to run several between polls. On the entry
    #: GUARD: the trace is for a loop in which that check failed.
    long_iterations = False


class CheckAttrs:
    #: The code after the check is safe either way, so the check may move down.
    deferred = False
    #: The ranges that hold after it.
    proves: Mapping[Value, Any] = EMPTY


class PollAttrs:
    #: While tracing: since when each part of the world has been unchanged.
    versions: Mapping[Any, Any] = EMPTY
    #: While tracing a promoted loop: its `promotion.Watched`.
    promotion: Any = None
    #: The poll exits unless these still hold.
    watches: Sequence[Watch] = ()
    #: An older snapshot that is still in force.
    redo: Snapshot | None = None
    #: The inputs whose reads were moved from inside the loop to before it.
    read_ahead: Sequence[Value] = ()
    #: `read_ahead` is hashed as the loop starts, so the poll also notices another thread's write.
    is_fingerprinted = False
    #: An exit here undoes work, so the poll waits a while for an outer one to come.
    patient = False
    #: For a poll before a block of iterations, the index of the user's loop.
    index: Value = REQUIRED


class KernelAttrs:
    name = ""
    #: The driver's values that the kernel's exits need.
    keeps: Sequence[Value] = ()
    #: The values that its polls need, which it is given after its inputs.
    watched: Sequence[Value] = ()
    #: For a result, the earlier values that may be the same view object.
    view_candidates: Mapping[Value, list[Value]] = EMPTY
