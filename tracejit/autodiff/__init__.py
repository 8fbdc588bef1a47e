"""Variables, and derivatives in forward and reverse mode.

A derivative is a transformation of a trace: the function is traced, and its tangents or its
backward pass are added as ordinary nodes. The rest of the compiler treats them like any other code.

- The public names: `functions` (`grad`), `directional` (`jvp`, `vjp`), `jacobians`, `custom`,
  `variable`, `tape/` and `batching/` (`vmap`).
- `differentiate` traces one call, and `tracing` finds its sources. `forward/` and `reverse/` write
  the derivative, with `common/`. `columns` is forward mode for all the inputs at once.
- `transformations` and `dispatch` run a derivative that is called from plain Python. CPython cannot
  finish such a call after an exit, so another trace does, with `journal`, `journaling` and
  `presence`.
- Support: `annotations` (on nodes), `context` (on tracers), `array_like`, `trees`, `inlined`,
  `revisions` and `errors`.
"""

from tracejit.autodiff.batching.function import vmap
from tracejit.autodiff.custom import custom_gradient, stop_gradient
from tracejit.autodiff.directional import jvp, vjp
from tracejit.autodiff.functions import grad, value_and_grad
from tracejit.autodiff.jacobians import hessian, jacobian
from tracejit.autodiff.tape import traced  # noqa: F401  (It declares how tapes are traced.)
from tracejit.autodiff.tape.eager import GradientTape
from tracejit.autodiff.variable import Variable

__all__ = [
    "GradientTape",
    "Variable",
    "custom_gradient",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]
