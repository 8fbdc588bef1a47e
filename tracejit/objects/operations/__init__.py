"""What Python's operations do to abstract values.

An operation is given the path and its operands, and gives an `Outcome`. It checks before it changes
anything. `generic.py` serves wherever it has no native form, by calling CPython.
"""
