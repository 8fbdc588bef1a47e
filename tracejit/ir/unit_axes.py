"""The strides of axes of length one.

No index ever steps along such an axis, so its stride means nothing to a kernel. But Python can
read it, and code that builds windows with `as_strided` does step along it. NumPy gives `v[:, None]`
a stride of zero there, and `v.reshape(-1, 1)` that of one element. The type of a view holds the
stride that NumPy would give, and the driver makes the view accordingly.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.ir.poly import Index


def after_reshape(shape: Sequence[Index], strides: Sequence[Index]) -> dict[int, Index]:
    """The stride that `reshape` gives each axis of length one, given the strides of the others.

    It steps over the whole of the next long axis. After the last long axis, it steps as that does.
    """
    long = [axis for axis, size in enumerate(shape) if size != 1]
    step: Index = strides[long[-1]] if long else 1
    found = {}
    for axis in reversed(range(len(shape))):
        if axis in long:
            step = strides[axis] * shape[axis]
        else:
            found[axis] = step
    return found
