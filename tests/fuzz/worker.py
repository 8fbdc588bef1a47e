"""Judging programs in a child process, which may crash or hang."""

from __future__ import annotations

import gc
import multiprocessing
import os
import resource
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from unittest import mock

from fuzz.oracle import Verdict
from fuzz.programs import Program

Judge = Callable[[Program], Verdict]
_MEMORY = 3 << 30


def _serve(pipe: Connection, judge: Judge) -> None:
    # A program may ask for a square of its longest axis. It is then refused, and not killed.
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    gc.set_threshold(50_000)  # Tracing makes many small objects.
    warnings.simplefilter("ignore", SyntaxWarning)  # Shrinking writes odd code.
    while True:
        try:
            program = pipe.recv()
        except EOFError:
            return
        pipe.send(judge(program))


class Worker:
    def __init__(self, judge: Judge, timeout: float = 120) -> None:
        self._judge, self._timeout = judge, timeout
        self._process = self._pipe = None

    def judge(self, program: Program) -> Verdict:
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, self._judge), daemon=True)
            # CPython then aborts on an overrun of scratch memory, or a call without the GIL.
            with mock.patch.dict(os.environ, PYTHONMALLOC="debug"):
                self._process.start()
            theirs.close()
        try:
            self._pipe.send(program)
            if self._pipe.poll(self._timeout):
                return self._pipe.recv()
            verdict = Verdict("hang", f"no result after {self._timeout:g} s")
        except (EOFError, OSError):
            self._process.join(10)
            verdict = Verdict("crash", f"exit code {self._process.exitcode}")
        self.close()
        return verdict

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None
