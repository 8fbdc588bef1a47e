"""Library calls that are shared out by rows give NumPy's bits, layout, errors and warnings."""

import logging
import signal
import threading
import types

import numpy as np
import pytest

import tracejit
from tracejit.backend import threads
from tracejit.runtime import shared_calls

RNG = np.random.default_rng(0)
PLANE, STACK = RNG.random((333, 420)), RNG.random((9001, 4, 4)) + 4 * np.eye(4)
CALLS = {
    "np.fft.fft(a)": PLANE,
    "np.fft.ifft(a * 1j, 500, 0, 'ortho')": PLANE,
    "np.fft.rfft(a, axis=1)": PLANE.reshape(3, 111, 420).astype(np.float32),
    "np.fft.irfft(a, n=77)": PLANE,
    "np.fft.fft2(a)": PLANE,
    "np.fft.ifft2(a)": PLANE,
    "np.fft.irfft2(np.fft.rfft2(a))": np.tile(PLANE, (2, 1, 1)),
    "np.sort(a, axis=0)": PLANE,
    "np.argsort(a)": (PLANE * 9).astype(int),
    "np.median(a, axis=0)": PLANE.reshape(111, 3, 420),
    "np.median(a, -1)": PLANE,
    "np.linalg.inv(a)": STACK,
    "np.linalg.solve(a, a * a)": STACK,
    "np.linalg.eigvalsh(a, 'U')": STACK,
}


@pytest.fixture
def shared(monkeypatch):
    """The number of parts in each call that was shared out to its end."""
    counts, each_part = [], shared_calls._each_part

    def counted(*args):
        counts.append(len(parts := each_part(*args)))
        return parts

    monkeypatch.setattr(shared_calls, "_each_part", counted)
    return counts


def pair(call):
    plain = eval(f"lambda a: {call}", {"np": np})
    return plain, tracejit.jit(plain, hot=0, strict=True, threads=3)


def assert_identical(got, want):
    np.testing.assert_array_equal(got, want, strict=True)
    assert got.strides == want.strides


@pytest.mark.parametrize("call", CALLS)
def test_shared_calls_give_numpys_bits(call, shared):
    plain, jitted = pair(call)
    assert_identical(jitted(CALLS[call]), plain(CALLS[call]))
    assert set(shared) == {3}
    assert not jitted.stats().exits


@pytest.mark.parametrize(
    "call", ["np.median(a)", "np.sort(a, None)", "np.fft.fft2(a, norm='ortho')", "np.sort(a.T)"]
)
def test_other_calls_are_left_whole(call, shared):
    plain, jitted = pair(call)
    assert_identical(jitted(PLANE), plain(PLANE))
    assert not shared


def test_an_error_or_a_warning_in_a_late_row_is_numpys_own():
    singular, huge = STACK.copy(), PLANE.copy()
    singular[-1], huge[-1] = 0, 1e308
    with pytest.raises(np.linalg.LinAlgError):
        pair("np.linalg.inv(a)")[1](singular)
    plain, jitted = pair("np.median(a, 1)")
    with pytest.warns(RuntimeWarning, match="overflow") as caught:
        assert_identical(jitted(huge), plain(huge))
    assert len(caught) == 2


def test_a_call_is_left_whole_if_no_thread_can_be_started(monkeypatch, caplog):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    plain, jitted = pair("np.sort(a)")
    threads.log_shortage.cache_clear()
    refusal = types.FunctionType(refuse.__code__, vars(threading))
    monkeypatch.setattr(threading.Thread, "start", refusal)
    with caplog.at_level(logging.INFO, "tracejit"):
        assert_identical(jitted(PLANE), plain(PLANE))
    assert "no more threads can be started" in caplog.text


@pytest.mark.no_jit_here("a unit test of `Shared`")
def test_an_exception_from_a_signal_handler_is_not_taken_for_a_failed_part(monkeypatch):
    def handler(*_):
        raise TimeoutError

    monkeypatch.setattr(
        shared_calls, "_axis_to_cut", lambda *_: signal.raise_signal(signal.SIGUSR1)
    )
    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError):
            shared_calls.Shared(np.sort, 3)(PLANE)
    finally:
        signal.signal(signal.SIGUSR1, previous)
