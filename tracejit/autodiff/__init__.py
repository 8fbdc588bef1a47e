"""Variables, and reverse-mode gradients from trace to trace."""

from tracejit.autodiff.custom import custom_gradient, stop_gradient
from tracejit.autodiff.functions import grad, value_and_grad
from tracejit.autodiff.tape import GradientTape
from tracejit.autodiff.variable import Variable

__all__ = ["GradientTape", "Variable", "custom_gradient", "grad", "stop_gradient", "value_and_grad"]
