"""Running a job in pytest processes, with a new one after each crash, hang or time-out."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tools.parity.records import JOB_VARIABLE, STARTED, Job, Log, Result

_PROJECT = Path(__file__).resolve().parents[2]
#: Assertions are left as written, since it is the tests' own bytecode that is traced.
_FLAGS = (
    "-p tools.parity.plugin -p no:cacheprovider -p no:faulthandler --assert=plain --tb=short -q "
    "--continue-on-collection-errors"
)
#: By the process's exit status. The plugin's two timers give these; any other is a crash.
_ENDINGS = {-signal.SIGPROF: "timeout", 1: "hang"}


def run(job: Job) -> dict[str, Result] | None:
    """The result of each test, or None if the deadline came first. The log says where to go on."""
    log, root = Log(job.log), job.suite.root()
    if root is None:
        return {}
    while not log.is_complete:
        if time.time() > job.deadline:
            return None
        status = _run_pytest(job, root)
        unfinished = [result for result in log.read().values() if result.outcome == STARTED]
        for result in unfinished:
            log.add(Result(result.test, _ENDINGS.get(status, "crash")))
        if not (unfinished or log.is_complete or time.time() > job.deadline):
            raise RuntimeError(f"pytest ended with status {status}; see {job.log}.out")
    return log.read()


def _run_pytest(job: Job, root: Path) -> int:
    work, folder = Path(job.log).parent, root / job.suite.folder
    files = [folder / f"test_{topic}.py" for topic in job.suite.topics.split()]
    command = [sys.executable, "-m", "pytest", *_FLAGS.split(), "-c", os.devnull]
    command += [f"--rootdir={root}", f"--confcutdir={root}", *(str(x) for x in files if x.exists())]
    environment = os.environ | {
        JOB_VARIABLE: job.to_json(),
        "PYTHONHASHSEED": "0",
        "PYTHONPATH": os.pathsep.join([str(_PROJECT), str(root.parent)]),
        "TRACEJIT_CACHE_DIR": str(work / "cache"),
    }
    with open(f"{job.log}.out", "a") as out:
        return subprocess.call(
            command, env=environment, cwd=work, stdin=subprocess.DEVNULL, stdout=out, stderr=out
        )
