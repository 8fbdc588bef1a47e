"""One element op as LLVM text, at any lane count, with NumPy's values and flags.

`dispatch` chooses how to compute an op. An inline formula may leave out unusual operands, such as
a huge angle. The lanes that hold them are *odd lanes*, which NumPy's own loop then computes.

    integers, floats, complexes, casts              arithmetic and conversions
    exponential, logarithm, powers, trigonometric   vector math, from `coefficients` and `ieee`
    numpy_loop                                      calls NumPy's loop, for odd lanes or for all
    values                                          how an element is held in registers
    flags                                           raises a floating-point flag on purpose
"""

from tracejit.backend.elements.casts import cast
from tracejit.backend.elements.dispatch import apply, supports
from tracejit.backend.elements.flags import signal
from tracejit.backend.elements.values import Element, constant, elem_of

__all__ = ["Element", "apply", "cast", "constant", "elem_of", "signal", "supports"]
