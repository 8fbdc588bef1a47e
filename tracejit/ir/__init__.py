"""The intermediate representation that every stage shares, from a new trace to a loop nest.

A program is a list of nodes in SSA form. Control flow is structured: a block, loop or branch is a
node with a body, and a jump passes values to the results of a region around it.

- The data: `values` and their types, `poly` (integer polynomials) and `nodes`.
- The tables: `ops`, with `attributes` and `nest_attributes`; `elements`, with `derivatives`.
- The tools: `kernels` (queries), `substitution`, `printer` and `names`, `verifier` and
  `nest_verifier`.
- The meaning: `python/` spells a trace as Python, which calls `support` and `strong_zeros`.
  `unit_axes` has NumPy's rule for some strides, and `originals` keeps NumPy safe from mocks.
"""
