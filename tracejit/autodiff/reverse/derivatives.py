"""The derivatives of the element ops, from their rows."""

from tracejit.ir.derivatives import over as over
from tracejit.ir.derivatives import times as times
from tracejit.ir.elements import ELEMENTS

DERIVATIVES = {fn: row.derivative for fn, row in ELEMENTS.items() if row.derivative}
STEPS = frozenset(fn for fn, row in ELEMENTS.items() if row.is_step)
