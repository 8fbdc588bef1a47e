"""Reverse mode: appending the backward pass of a stretch of trace to that trace.

The *sources* are the values to differentiate by. A value's *adjoint* is the gradient of the output
with respect to it, as gathered so far. A *cotangent* (`g` in the rules) is one contribution that is
passed back through a node. A *primal* is a value of the forward pass. A *root* is a scalar, or an
array that is not a view; views share the adjoint of their root.

- Analyses: `activity` (what needs an adjoint), `escapes` (paths through Python) and `memory`.
- Before the sweep, `effects` and `overlap` add run-time tests of what the analyses must assume.
- `changes` tests that no signal handler or thread has written to what the sweep reads again.
- `backward` is the reverse sweep. It applies `rules` and `linalg`, and keeps `adjoints`.
- For loops and branches, `checkpoint` keeps primals and `replay` computes the others again.
- `stencils` and `copies` make the result cheaper, and `emit` records its nodes.
"""
