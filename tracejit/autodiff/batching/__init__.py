"""`vmap`: a function over a batch of examples.

Its meaning is a Python loop that stacks the results (`plain`). A trace has one loop for that, whose
iterations are independent (`traced`), and which is then rewritten for speed (`rewrite`):

- `scalarise` keeps tiny arrays in scalars, so that each lane of a vector can run one example.
- `distribute` takes matrix products out of the loop, and makes each one larger product. `stacks`
  has the rule for each op over the whole batch.

`function` has the public name. `axes` reads `in_axes` and `out_axes`, and `cloning` copies nodes.
"""
