"""What forward and reverse mode share.

The *sources* are the values to differentiate by. A *primal* is a value of the function itself. A
*root* is a scalar, or an array that is not a view; views share the derivative of their root.

- Analyses: `activity` (what needs a derivative), `escapes` (paths through Python) and `memory`.
- `overlap` adds run-time tests of what the analyses must assume.
- `emit` records nodes, and `replay` copies them.
- `slopes` and `linear` apply the rules that are written once for both modes.
"""
