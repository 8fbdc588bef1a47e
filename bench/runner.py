"""Run measurements in child processes, so that a hang or a crash costs only one result."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from bench.engines import configurations
from bench.programs import ROOT, Program
from bench.records import Job, Measurement, Settings


def run_engine(program: Program, engine: str, settings: Settings) -> Measurement:
    """Return the engine's fastest right result or, if there is none, its first failure."""
    attempts = [_run_from_cold(Job(program, each, settings)) for each in configurations(engine)]
    return max(attempts, key=lambda attempt: attempt.speedup or 0.0)


def _run_from_cold(job: Job) -> Measurement:
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as folder:
        cold = _run_child(job, Path(folder))
        if job.configuration != "tracejit" or job.settings.quick or cold.status != "ok":
            return cold
        warm = _run_child(replace(job, first_call_only=True), Path(folder))
    if warm.status != "ok":
        return replace(warm, detail=f"with a warm disk cache, {warm.detail}")
    return replace(cold, warm_first_call_seconds=warm.first_call_seconds, warm_work=warm.first_work)


def _run_child(job: Job, folder: Path) -> Measurement:
    """Run the job with every engine's disk cache inside `folder`."""
    job_file, answer_file, log_file = folder / "job", folder / "answer", folder / "log"
    job_file.write_bytes(pickle.dumps(job))
    answer_file.unlink(missing_ok=True)
    caches = {
        "TRACEJIT_CACHE_DIR": str(folder / "tracejit"),
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "torch"),
    }
    with log_file.open("wb") as log:
        child = subprocess.Popen(
            [sys.executable, "-m", "bench.child", job_file, answer_file],
            cwd=ROOT.parent,
            env=os.environ | caches,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        child.wait(job.settings.timeout)
    except subprocess.TimeoutExpired:
        detail = f"not finished after {job.settings.timeout:g} s"
        return Measurement(job.configuration, "timeout", detail)
    finally:
        _kill_with_descendants(child)
    if child.returncode != 0 or not answer_file.exists():
        last_line = log_file.read_text(errors="replace").strip().rpartition("\n")[2]
        detail = f"exit code {child.returncode} {last_line}".strip()
        return Measurement(job.configuration, "crashed", detail)
    return pickle.loads(answer_file.read_bytes())


def _kill_with_descendants(child: subprocess.Popen[bytes]) -> None:
    # A C++ compiler left running by torch.compile would slow the next measurement.
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    child.wait()
