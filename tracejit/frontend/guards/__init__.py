"""What a trace assumes of the outside world, and the tests that keep those assumptions true.

- `outside`: reading arguments, globals and attributes.
- `adopting`: guarding what was found, and giving it a symbolic form.
- `updates`: losing no other thread's change to a number that the call updates.
- `lookups`: looking into classes.
- `rechecks`: testing arrays again after unknown code has run.
- `polls`: repeating reads in a long loop, since a signal handler or thread may change them.
- `resize`: leaving to Python a call that uses `ndarray.resize`.
"""
