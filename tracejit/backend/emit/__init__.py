"""Writing a lowered kernel as LLVM IR.

One object writes each native function, with a method `emit_<op>` for each op. Its class is built
in layers, each of which extends the one before:

    scope     the registers of each value, and the active lanes
    body      straight-line nodes
    polling   polls
    control   jumps, branches and loops
    tasks     threaded loops, and the function that runs one task
    exports   the values that an exit hands over
    callbacks the calls into Python at polls
    entry     the function that Python calls: its arguments, results and exits

The layers hand the details to:

    arithmetic, shortcuts       element ops
    loads, stores, addressing   memory accesses, scalar or vector
    accumulators                reductions
    routines                    calls of NumPy's and SciPy's compiled routines
    allocation                  memory for arrays
    overlap                     the test that inputs lie apart
    python_api                  boxing, unboxing and the GIL
    appends                     appends to Python lists
    view_ids                    which view object an array stands for
    fingerprints                noticing writes to an array that was read ahead of a loop

`supported` tells the partitioner which nodes can be emitted at all.
"""

from tracejit.backend.emit.entry import Emitted, emit_kernel
from tracejit.backend.emit.supported import is_supported

__all__ = ["Emitted", "emit_kernel", "is_supported"]
