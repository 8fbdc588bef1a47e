"""Forward mode: recording, next to each node of a stretch of trace, how its result moves.

A root's *tangent* is its derivative along one direction of the sources. A Jacobian takes a *batch*
of directions at once, and every tangent then has one more axis in front. `common` has the other
terms.

- `sweep` walks the nodes, and gives loops and branches their extra results.
- `tangents` holds the tangents and decides their layout.
- `rules` and `products` give the tangent of each op.
"""
