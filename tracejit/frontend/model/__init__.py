"""The tracer's model of a running program: its values, frames and heap.

- `symbolic`: what a variable holds while tracing, and how to make a real object of it.
- `iterators`: the symbolic values for `range`, `zip` and the like.
- `wrapped`: the symbolic values for dates and records.
- `record_order`: sorting records at run time.
- `products`: an `itertools.product` that starts in the middle.
- `examples`: stand-ins for real values, which keep none of the user's data alive.
- `profile`: what earlier traces and runs of a function have taught us.
- `packages`: which Python code the tracer looks into.
- `state`: the `Tracer`, with its frames and heap.
- `snapshots`: capturing the frames, so that CPython can carry on from them.
- `pending`, `slots`: the stores that a loop has put off, while tracing and at run time.
- `class_record`: what a trace has asked about a class, and the guard on the answers.
- `finalisers`: telling from an example whether freeing it would run code.
- `kept_variables`: variables that must stay live after their last use.
- `polyfills`: builtins written in Python, for the tracer to inline.
- `region_entries`: the loop or callee at which a region's trace starts.
- `adapter`: a function to start from, when the jitted callable is not one.
"""
