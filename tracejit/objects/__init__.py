"""The object compiler: scalar Python, compiled to machine code that works on CPython's own objects.

The tracer serves code that works on arrays. This package serves loops and recursion over lists,
dicts, sets, strings and instances. Nothing is converted: a store to a list is a store to the real
list. So identity, aliasing, order and memory are CPython's, and a short loop over a huge container
costs nothing extra. The gain comes from unboxed numbers, inlined calls, and tuples, instances and
generators that never reach the heap.

Types are *predicted* from samples of the arguments, and always *checked* at run time. A failed
check exits: CPython gets the frames and finishes the call, and the next compile knows better.

Each part imports only those before it:

- `native/`: CPython's structures, and the machine code that all programs share.
- `model/`: kinds, predictions, and the values and states of the abstract interpreter.
- `composites/`: builtins and library functions as plain Python, which is compiled like a user's.
- `core/`: emitting code along one path: references, checks, exits, and merging paths.
- `operations/`: what each of Python's operations does to such values.
- `interpreter/`, `graph.py`: instructions, and the worklist over a function's control flow.
- `program.py`: compiling until the predictions are stable, and running the result.
"""
