"""From bytecode to a trace. Each part imports only those above it in this list.

- `classes`: what a class defines, found without running its code.
- `bytecode`: decoding CPython's bytecode, and resuming a frame.
- `model`: symbolic values, the tracer's state, the profile and snapshots.
- `guards`: reading the outside world, and testing what the trace assumes of it.
- `effects`: operations that stay in Python.
- `objects`: containers, attributes and scopes, and merging them where paths meet.
- `calls`: operators, builtins, methods and library functions.
- `interpreter`: walking a function's blocks and loops, and inlining its callees.
- `tracer`: the entry point.
"""
