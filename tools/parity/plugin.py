"""The pytest plugin that carries out a job: it samples the tests, jits, and logs each result."""

from __future__ import annotations

import collections
import faulthandler
import functools
import importlib
import os
import random
import re
import signal
import sys
import time
import warnings
from collections.abc import Generator, Sequence
from pathlib import Path
from types import MethodType
from typing import Any

import numpy as np
import pytest

import tracejit
from tools.parity.object_compiler import by_objects
from tools.parity.observing import Observer
from tools.parity.records import JOB_VARIABLE, Job, Log, Result
from tools.parity.wrapping import call_from_loops, decorate_library

COUNTS = "calls", "compiled_calls", "fallbacks", "exits", "traces", "breaks", "kernels"
#: A test hangs if it waits this many times as long as it may compute.
_PATIENCE = 8
_FLOAT_WARNING = re.compile(r"(overflow|underflow|invalid value|divide by zero) encountered")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Plugin(Job.from_json(os.environ[JOB_VARIABLE])))


def sample(tests: Sequence[str], count: int, seed: int) -> set[str]:
    """Every function has one case taken before any has two, so no large grid crowds out others."""
    shuffled = sorted(tests, key=lambda test: random.Random(f"{seed} {test}").random())
    turns: collections.Counter[str] = collections.Counter()
    ranks = {}
    for test in shuffled:
        function = test.partition("[")[0]
        turns[function] += 1
        ranks[test] = turns[function], random.Random(f"{seed} {function}").random()
    return set(sorted(ranks, key=ranks.__getitem__)[:count])


class Plugin:
    def __init__(self, job: Job) -> None:
        self._job, self._log, self._observer = job, Log(job.log), Observer()
        self._counts: collections.Counter[str] = collections.Counter()
        jit: Any = tracejit.jit(hot=0)
        if job.suite.is_for_objects:
            jit = functools.partial(by_objects, counts=self._counts)
        self._jit = functools.cache(jit)
        self._stacks = os.open(f"{job.log}.stacks", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        faulthandler.enable(self._stacks)
        self._observer.install()
        np.random.seed(0)  # Some parameters are drawn as the tests are collected.
        random.seed(0)

    def _is_eligible(self, item: pytest.Item) -> bool:
        is_marked = any(re.search("slow|network", mark.name) for mark in item.iter_markers())
        return not is_marked and re.search(self._job.only, item.nodeid) is not None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        job, suite = self._job, self._job.suite
        eligible = [item.nodeid for item in items if self._is_eligible(item)]
        due = sample(eligible, job.count, job.seed) - self._log.read().keys()
        items[:] = [item for item in items if item.nodeid in due]
        namespaces = [vars(module) for module in {item.module for item in items}]
        namespaces += [item.callspec.params for item in items if hasattr(item, "callspec")]
        if job.is_jitted and suite.library:
            decorate_library(suite.package, suite.library, self._jit, namespaces)
        if job.is_jitted and suite.looped:
            importlib.import_module("tracejit.ops.lowerings")  # Its table must hold the originals.
            call_from_loops(sys.modules[suite.looped], self._jit, namespaces)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if time.time() > self._job.deadline:
            pytest.exit("the time is up")
        self._log.add(Result(item.nodeid))
        result = self._observer.result = Result(item.nodeid, "passed")
        np.random.seed(0)
        random.seed(0)
        # Either ends the process. The first counts CPU time, so a busy machine does not trip it.
        signal.setitimer(signal.ITIMER_PROF, self._job.timeout)
        faulthandler.dump_traceback_later(
            _PATIENCE * self._job.timeout, exit=True, file=self._stacks
        )
        start = time.process_time()
        outcome = yield
        signal.setitimer(signal.ITIMER_PROF, 0)
        faulthandler.cancel_dump_traceback_later()
        result.cpu_seconds, stats = time.process_time() - start, tracejit.stats(reset=True)
        result.counts = {name: getattr(stats, name) + self._counts.pop(name, 0) for name in COUNTS}
        self._log.add(result)
        return outcome

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        if self._job.suite.looped:
            self._jit.cache_clear()  # Each test has new loops, and so whole budgets.
        if not self._job.is_jitted or self._job.suite.library or self._job.suite.looped:
            return
        if isinstance(test := item.obj, MethodType):
            item.obj = MethodType(self._jit(test.__func__), test.__self__)
        else:
            item.obj = self._jit(test)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        result = self._observer.result
        if not report.passed and result.outcome != "failed":
            result.outcome, result.detail = report.outcome, report.longreprtext[-3000:]

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        """A floating-point warning goes by its kind, as its place may differ. Others by place."""
        found = warning_message
        if when == "runtest" and found.category is not ResourceWarning:
            kind = _FLOAT_WARNING.match(str(found.message))
            place = f"{found.category.__name__} at {Path(found.filename).name}:{found.lineno}"
            self._observer.result.warnings.append(kind[0] if kind else place)

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        if exitstatus != pytest.ExitCode.INTERRUPTED:
            self._log.mark_complete()
