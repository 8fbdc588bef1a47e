"""The abstract interpreter: what each instruction does to a path."""

# These register handlers and intrinsics.
from tracejit.objects.interpreter import control, displays, functions, names  # noqa: F401
from tracejit.objects.interpreter.dispatch import execute
from tracejit.objects.operations import lists, mathematics, operators, text, tuples  # noqa: F401

__all__ = ["execute"]
