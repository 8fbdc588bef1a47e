"""Check and time one program under one engine, in this process."""

import functools
import statistics
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from bench import memory, pypy
from bench.engines import Function, adapt
from bench.outcome import first_difference, observe, outcome_of
from bench.records import Job, Measurement, Work

#: Calls shorter than this are timed in batches, so that the clock's own cost is lost.
BATCH_SECONDS = 1e-3
LARGEST_BATCH = 1000

Inputs = Callable[[], tuple[Any, ...]]


def measure(job: Job) -> Measurement:
    if job.settings.cpu_time:
        time.perf_counter = time.process_time  # tracejit's statistics then use it too.
    plain = job.program.load()
    plain_inputs = inputs = functools.partial(plain.inputs, job.settings.scale)
    if job.configuration == "pypy":
        return _measure_pypy(job, plain, plain_inputs)
    function = adapt(job.program, job.configuration)
    if job.program.is_application:  # Its arguments may be instances of the engine's own classes.
        inputs = functools.partial(sys.modules[plain.__name__].inputs, job.settings.scale)
    is_tracejit = job.configuration == "tracejit"

    # The engine goes first, so that NumPy has warmed nothing up for it.
    arguments = inputs()
    start = time.perf_counter()
    result = function(*arguments)
    found = Measurement(job.configuration, first_call_seconds=time.perf_counter() - start)

    found.first_work = _work() if is_tracejit else None
    expected = observe(plain.run, plain_inputs())
    check = functools.partial(first_difference, expected, exact_types=is_tracejit)
    problem = check(outcome_of(result, arguments))
    del result, arguments
    if not problem and not job.first_call_only:
        # An engine may run its first call eagerly and compile on the second.
        problem = check(observe(function, inputs()))
    if problem:
        return Measurement(job.configuration, "wrong", problem)
    if job.first_call_only:
        return found

    eager_calls_before = function.stats().eager_calls if is_tracejit else 0
    found.numpy_seconds, found.seconds = _time_side_by_side(
        (plain.run, plain_inputs), (function, inputs), job.settings.repeats
    )
    # State that an engine carries from call to call must not spoil later results.
    if problem := check(observe(function, inputs())):
        return Measurement(job.configuration, "wrong", f"after repeated calls, {problem}")
    if is_tracejit:
        stats = function.stats()
        if not job.program.is_application:
            found.compiled = stats.eager_calls == eager_calls_before and stats.kernels > 0
        found.compile_seconds, found.later_work = stats.compile_seconds, _work(found.first_work)
    if not (job.settings.quick or job.settings.startup):
        found.numpy_peak_bytes = memory.peak_bytes(plain.run, plain_inputs())
        found.peak_bytes = memory.peak_bytes(function, inputs())
    return found


def _measure_pypy(job: Job, plain: ModuleType, inputs: Inputs) -> Measurement:
    seconds, result = pypy.run_under_pypy(job, plain.__name__)
    expected = outcome_of(plain.run(*inputs()), ())
    if problem := first_difference(expected, outcome_of(result, ()), exact_types=False):
        return Measurement(job.configuration, "wrong", problem)
    plain_times = [_seconds_per_call(plain.run, inputs, 1) for _ in range(job.settings.repeats)]
    return Measurement(
        job.configuration,
        seconds=statistics.median(seconds[pypy.WARM_UP_CALLS :]),
        numpy_seconds=statistics.median(plain_times),
        first_call_seconds=seconds[0],
    )


def _work(earlier: Work | None = None) -> Work:
    """The work since `earlier`, of the whole process: loops may be compiled on their own."""
    import tracejit

    stats, earlier = tracejit.stats(), earlier or Work(0.0, 0, 0)
    return Work(
        stats.compile_seconds - earlier.seconds,
        stats.traces - stats.disk_traces - earlier.traces,
        stats.kernels - stats.disk_hits - earlier.kernels,
    )


def _time_side_by_side(
    plain: tuple[Function, Inputs], engine: tuple[Function, Inputs], repeats: int
) -> tuple[float, float]:
    """Return the median seconds per call of each. They take turns, so noise hits both."""
    batch = 1
    estimate = _seconds_per_call(*plain, batch)
    if estimate < BATCH_SECONDS:
        # A lone short call runs on cold caches, which overstates its time.
        estimate = _seconds_per_call(*plain, 10)
        batch = max(1, min(LARGEST_BATCH, round(BATCH_SECONDS / estimate)))
    plain_times, engine_times = [], []
    for _ in range(repeats):
        plain_times.append(_seconds_per_call(*plain, batch))
        engine_times.append(_seconds_per_call(*engine, batch))
    return statistics.median(plain_times), statistics.median(engine_times)


def _seconds_per_call(function: Function, inputs: Inputs, calls: int) -> float:
    batch = [inputs() for _ in range(calls)]
    start = time.perf_counter()
    for arguments in batch:
        _result = function(*arguments)  # Held, so that freeing the last is off the clock.
    return (time.perf_counter() - start) / calls
