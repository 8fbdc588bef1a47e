"""Reverse mode: appending the backward pass of a stretch of trace to that trace.

A root's *adjoint* is the gradient of the output with respect to it, as gathered so far. A
*cotangent* (`g` in the rules) is one contribution that is passed back through a node. `common` has
the other terms.

- Before the sweep, `names` separates the names of one array, and `effects` adds run-time tests of
  what the analyses must assume.
- `changes` tests that no signal handler or thread has written to what the sweep reads again.
- `backward` is the reverse sweep. It applies `rules` and `linalg`, and keeps `adjoints`.
- For loops and branches, `checkpoint` keeps some primals, and a replay computes the others again.
  `carrying` prepares the adjoints that pass through them.
- `stencils` and `copies` make the result cheaper.
- `closure` takes a backward pass out of its trace, for `vjp`.
"""
