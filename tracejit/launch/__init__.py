"""Running a whole program, and giving its code the counters that find its hot loops.

- `main_module`: running a script or a module as `python` does.
- `selection`: which modules get counters.
- `instrumenting`: giving them to code, and to functions that already exist.
- `importing`: the import hook.
- `libraries`: what the libraries that read or send bytecode have to be told.
- `automatic`: `tracejit.auto` and `--auto`, in a program and in its child processes.
- `notebook`: IPython's `%%jit`.

Every program pays for this package as it starts, so it imports neither NumPy nor the compiler.
"""
