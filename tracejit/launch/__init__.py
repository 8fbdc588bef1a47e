"""Running a whole program, and giving its code the counters that find its hot loops.

- `main_module`: running a script or a module as `python` does.

Every program pays for this package as it starts, so it imports neither NumPy nor the compiler.
"""
