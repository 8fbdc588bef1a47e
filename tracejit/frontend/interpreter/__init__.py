"""The symbolic interpreter, which walks bytecode and records branches and loops as regions.

- `block_walker`, `walker`: control flow within one frame; its branches, and then its loops.
- `opcodes`: every other instruction.
- `loops`: what a loop carries between iterations, found as a fixed point.
- `promoted_loops`: beginning and ending a loop whose stores are put off.
- `rare_branches`: leaving a loop for a branch that is seldom taken and needs Python.
- `callees`: how each kind of callable is traced.
- `short_loops`: unrolling a short loop over large arrays.
- `worth`: whether to inline a call or go on unrolling a loop.
- `inlining`: a call of a Python function, traced in a new frame.
- `loop_entry`: a trace that begins at a loop's header, for re-entry from CPython.
"""
