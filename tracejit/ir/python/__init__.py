"""The Python side of the IR: operations on objects, and a trace as Python source.

- `operations` are what a PYTHON node may do, `effects` what they read and write, and `attributes`
  what such a node or a guard notes.
- `source` writes a whole trace, as either its evaluator or its driver. It takes the text of nodes
  from `expressions` and `spelling`, its `del` statements from `liveness`, and a `prologue`.
- `interrupts` has the functions that the source calls to deal with signals and threads.
"""
