"""Recording the operations that a driver leaves to Python.

- `opaque`: operations whose effects are known.
- `graph_breaks`: operations that may do anything.
- `contents`: whether an operation on a container can run the user's code.
- `reify`: making real objects of symbolic ones, to give to Python.
- `stubs`, `stub_calls`: frames that pose as the user's during a call, and calls through them.
- `callers`: which of those frames' variables a callee may look at.
- `prospective`: the callees that a frame may reach once CPython has taken it over.
- `lifetimes`: freeing an object when CPython would.
"""
