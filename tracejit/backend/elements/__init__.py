"""One element operation as LLVM text, at any lane count, with NumPy's values and flags."""

from tracejit.backend.elements.casts import cast
from tracejit.backend.elements.dispatch import apply, supports
from tracejit.backend.elements.flags import signal
from tracejit.backend.elements.values import Element, constant, elem_of

__all__ = ["Element", "apply", "cast", "constant", "elem_of", "signal", "supports"]
