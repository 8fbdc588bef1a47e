"""A decorator reaches loops that a solver, a thread, a constructor or a generator runs."""

import concurrent.futures
import functools
import gc
import logging
import threading
import traceback
import warnings
import weakref

import numpy as np
import pytest

import tracejit

DATA = np.linspace(0, 1, 20_000)


def misfit(rate, data=DATA):
    level = total = 0.0
    for k in range(len(data)):
        level += rate * (data[k] - level)
        total += level
    return (total - 9000) ** 2


def compiled_parts(function):
    """Compare with plain Python. Returns the names of the parts that have run as machine code."""
    jitted = tracejit.jit(function)
    np.testing.assert_allclose(jitted(), expected := function(), rtol=1e-9)
    # The same where no trace leads up to the call.
    np.testing.assert_allclose(jitted.stats.__self__.regions.watched(function)(), expected)
    rows = jitted.stats().rows
    return {x.function.split()[0] for x in rows if x.kernels and x.calls}


def by_position():
    import scipy.optimize

    return scipy.optimize.minimize_scalar(misfit, bounds=(0, 1), options={"maxiter": 3}).x


class Misfit:
    def __call__(self, rate):
        return misfit(rate)


def as_an_instance():
    import scipy.optimize

    return scipy.optimize.minimize_scalar(Misfit(), bounds=(0, 1), options={"maxiter": 3}).x


def by_keyword():
    import scipy.optimize

    fun = functools.partial(misfit, data=DATA)
    return scipy.optimize.minimize_scalar(fun=fun, bounds=(0, 1), options={"maxiter": 3}).x


@pytest.mark.any_path("the rows show it")
@pytest.mark.parametrize("function", [by_position, by_keyword, as_an_instance])
def test_a_solver_s_callback(function):
    pytest.importorskip("scipy")
    assert "misfit" in compiled_parts(function)


def in_a_pool():
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        return [
            *pool.map(lambda rate: misfit(rate), [0.1, 0.2, 0.3]),
            pool.submit(misfit, 1.0).result(),
        ]


def in_a_thread():
    found = []
    thread = threading.Thread(target=lambda: found.append(misfit(0.1)))
    thread.start()
    thread.join()
    return found


@pytest.mark.any_path("the rows show it")
@pytest.mark.parametrize("function", [in_a_pool, in_a_thread])
def test_a_thread_s_function(function):
    assert "misfit" in compiled_parts(function)


class Model:
    def __init__(self, rate, result=None):
        self.error = misfit(rate)
        warnings.warn("made", stacklevel=2)
        return result  # noqa: PLE0101


def rates():
    for rate in (0.1, 0.2):
        yield misfit(rate)


def levels():
    level = 0.0
    for block in np.split(np.tile(DATA, 2), 2):
        for k in range(len(block)):
            level += 0.1 * (block[k] - level)
        yield level


@pytest.mark.any_path("the rows show it")
@pytest.mark.parametrize("generator, part", [(rates, "misfit"), (levels, "levels")])
def test_a_generator(generator, part):
    def main():
        items = generator()
        return [next(items), next(items), items.__qualname__ == generator.__name__]

    assert part in compiled_parts(main)


@pytest.mark.no_jit_here("it runs watched code directly")
def test_a_constructor_warns_and_raises_as_in_python():
    def main():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found = [Model(0.1).error]
            for arguments in (0.1, 5), (), (None,):
                try:
                    Model(*arguments)
                except TypeError as error:
                    found += [
                        str(error),
                        [x.name for x in traceback.extract_tb(error.__traceback__)],
                    ]
        return found, [(x.filename, x.lineno) for x in caught]

    regions = tracejit.jit(main).stats.__self__.regions
    assert regions.watched(main)() == main()
    assert regions.entries


@pytest.mark.no_jit_here("it runs watched code directly")
def test_a_watched_generator_is_collected_with_its_owner():
    regions = tracejit.jit(lambda: None).stats.__self__.regions
    items = regions.watched(levels)()
    first, alive = next(items), weakref.ref(regions)
    del regions
    gc.collect()
    assert alive() is None and [first, *items] == pytest.approx([*levels()])


@pytest.mark.any_path("the log is the point")
def test_a_program_s_own_log_has_none_of_our_messages(caplog):
    caplog.set_level(logging.DEBUG)
    compiled_parts(in_a_thread)
    assert not caplog.records
