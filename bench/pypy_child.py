"""Time one program under PyPy, and pickle the figures and its last result.

`pypy3 pypy_child.py PROGRAM MODULE_NAME SCALE CALLS CLOCK ANSWER_FILE`. This imports nothing of
the benchmark's, which needs NumPy and a newer Python than PyPy may offer.
"""

import importlib.util
import pickle
import sys
import time
from pathlib import Path


def main(path: str, name: str, scale: str, calls: str, clock: str, answer_file: str) -> None:
    spec = importlib.util.spec_from_file_location(name, path)
    program = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(program)
    now, seconds = getattr(time, clock), []
    for _ in range(int(calls)):
        arguments = program.inputs(float(scale))
        start = now()
        result = program.run(*arguments)
        seconds.append(now() - start)
    Path(answer_file).write_bytes(pickle.dumps((seconds, result)))


if __name__ == "__main__":
    main(*sys.argv[1:])
