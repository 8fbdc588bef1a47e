"""Builtins and library functions as plain Python, which the compiler inlines like a user's code.

An exit may leave CPython in the middle of one of these, so each must also be right when CPython
runs it, with the same calls of the user's code, in the same order, and the same exceptions. Where
that would take effort, it hands the case to the real thing, through `builtin`.
"""

from tracejit.objects.composites import folds, heaps, iterators, lists, protocols, streams  # noqa: F401
