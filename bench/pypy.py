"""PyPy as a peer. It is another interpreter, so it runs the program in a process of its own."""

import pickle
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from bench.programs import ROOT
from bench.records import Job

EXECUTABLE = shutil.which("pypy3")
#: The calls that its JIT is given before any is timed.
WARM_UP_CALLS = 3


def run_under_pypy(job: Job, module_name: str) -> tuple[list[float], Any]:
    """Return the seconds of each call, with those that warm it up, and the last one's result."""
    settings = job.settings
    clock = "process_time" if settings.cpu_time else "perf_counter"
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        answer_file = Path(folder, "answer")
        words = module_name, str(settings.scale), str(WARM_UP_CALLS + settings.repeats), clock
        command = [EXECUTABLE, "-I", ROOT / "pypy_child.py", job.program.path, *words, answer_file]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        if finished.returncode != 0:
            raise RuntimeError(finished.stderr.strip().rpartition("\n")[2])
        return pickle.loads(answer_file.read_bytes())
