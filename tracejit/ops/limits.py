"""The dtypes, ranks, casts and integers that can be traced. NumPy does the work on all others."""

from __future__ import annotations

from tracejit.ir.originals import np
from tracejit.ir.values import DTYPES, INT_MAX, INT_MIN, DType
from tracejit.reasons import Reason, Unsupported

#: Half of NumPy's limit, because a lowering may double the rank, as an outer product does.
MAX_RANK = 32


def is_plain_dtype(dtype: DType) -> bool:
    """Whether a dtype is a number in the machine's byte order, with no fields and no metadata."""
    is_bare = dtype.names is None and dtype.metadata is None
    return dtype.type in DTYPES and dtype.isnative and is_bare


def is_time_dtype(dtype: DType) -> bool:
    """Whether it is for dates or durations of a given unit, in the machine's byte order."""
    is_bare = dtype.kind in "mM" and dtype.metadata is None and dtype.names is None
    return is_bare and dtype.isnative and np.datetime_data(dtype)[0] != "generic"


def limit_rank(ndim: int) -> None:
    if ndim > MAX_RANK:
        raise Unsupported(Reason.NUMPY, f"an array of more than {MAX_RANK} axes")


def limit_cast(source: DType, target: DType) -> None:
    if source.kind == "c" and target.kind not in "cb":  # NumPy warns.
        raise Unsupported(Reason.NUMPY, "discarding an imaginary part")


def limit_integers(*operands: object) -> None:
    if any(type(x) is int and not INT_MIN <= x <= INT_MAX for x in operands):
        raise Unsupported(Reason.NUMPY, "an integer beyond 64 bits")
