"""Variables and reverse-mode gradients.

A gradient is a transformation of a trace: the function is traced, and its backward pass is appended
as ordinary nodes. The rest of the compiler then treats both passes like any other code.

- The public names: `functions` (`grad`), `custom`, `variable` and `tape/`.
- `differentiate` takes the gradient of one call, `tracing` finds its sources, and `reverse/`
  writes the backward pass.
- `dispatch` runs a gradient that is called from plain Python. CPython cannot finish such a call
  after an exit, so another trace does, with `journal`, `journaling` and `presence`.
- Support: `annotations` (on nodes), `context` (on tracers), `array_like`, `trees`, `inlined` and
  `errors`.
"""

from tracejit.autodiff.custom import custom_gradient, stop_gradient
from tracejit.autodiff.functions import grad, value_and_grad
from tracejit.autodiff.tape import traced  # noqa: F401  (It declares how tapes are traced.)
from tracejit.autodiff.tape.eager import GradientTape
from tracejit.autodiff.variable import Variable

__all__ = ["GradientTape", "Variable", "custom_gradient", "grad", "stop_gradient", "value_and_grad"]
