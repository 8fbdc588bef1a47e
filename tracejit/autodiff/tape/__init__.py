"""`GradientTape`, which differentiates whatever a `with` block computes.

- `eager`: the tape in plain Python. It logs NumPy calls, and differentiates them one at a time.
- `log`: what such a tape stores, and which tapes are open.
- `intercept`: the array-like objects through which NumPy calls reach the log.
- `traced`: the tape in a jitted function, where the trace itself serves as the log.
"""
