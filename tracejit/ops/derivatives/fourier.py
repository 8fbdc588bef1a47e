"""Fourier transforms, each as a series of linear routines along one axis."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.derivatives.steps import form, inexact, routine
from tracejit.ops.intrinsics import as_axes, as_axis, as_int, as_ints, as_size, decline, numeric


def _transform(name: str, a: Any, n: Any, axis: Any, norm: Any) -> Any:
    a = inexact(a, "fd" if name == "rfft" else "fdFD")
    if norm not in (None, "backward", "ortho", "forward"):
        decline()
    axis = as_axis(axis, a.ndim)
    spectrum = np.result_type(a, np.complex64)
    x = np.swapaxes(a if name == "rfft" else a.astype(spectrum, copy=False), axis, -1)
    length = x.shape[-1]
    points = as_int(n) if n is not None else 2 * (length - 1) if name == "irfft" else length
    assert points > 0
    points = as_size(points)
    size = as_size(points // 2 + 1) if name == "rfft" else points
    result = x.real.dtype if name == "irfft" else spectrum, (*x.shape[:-1], size)
    found = routine("fourier", [result], x, False, name, length, points, norm or "backward")
    return np.swapaxes(found, axis, -1)


def _along_axes(name: str, a: Any, s: Any, axes: Any, norm: Any) -> Any:
    """The last axis gets the transform `name`, and the others a complex one, in NumPy's order."""
    a = numeric(a)
    if axes is None and s is not None:
        decline()
    axes = as_axes(axes, a.ndim)
    sizes = (None,) * len(axes) if s is None else as_ints(s)
    if not axes or len(sizes) != len(axes):
        decline()
    others = tuple(range(len(axes) - 1))
    if name == "irfft":
        for k in others:
            a = _transform("ifft", a, sizes[k], axes[k], norm)
        return _transform(name, a, sizes[-1], axes[-1], norm)
    a = _transform(name, a, sizes[-1], axes[-1], norm)
    for k in others[::-1]:
        a = _transform("ifft" if name == "ifft" else "fft", a, sizes[k], axes[k], norm)
    return a


def _register(name: str) -> None:
    @form("numpy.fft", name)
    @form("scipy.fft", name)
    def one_axis(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        return _transform(name, a, n, axis, norm)

    @form("numpy.fft", f"{name}2")
    @form("scipy.fft", f"{name}2")
    def two_axes(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
        return _along_axes(name, a, s, axes, norm)

    @form("numpy.fft", f"{name}n")
    @form("scipy.fft", f"{name}n")
    def all_axes(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
        return _along_axes(name, a, s, axes, norm)


for _name in ("fft", "ifft", "rfft", "irfft"):
    _register(_name)


def _opposite(norm: Any) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        decline()
    return "ortho" if norm == "ortho" else "backward" if norm == "forward" else "forward"


@form("numpy.fft", "hfft")
@form("scipy.fft", "hfft")
def hfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return _transform("irfft", np.conjugate(numeric(a)), n, axis, _opposite(norm))


@form("numpy.fft", "ihfft")
@form("scipy.fft", "ihfft")
def ihfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return np.conjugate(_transform("rfft", a, n, axis, _opposite(norm)))


def _shifted(x: Any, axes: Any, sign: int) -> Any:
    x = numeric(x)
    axes = as_axes(axes, x.ndim)
    return np.roll(x, tuple([sign * (x.shape[axis] // 2) for axis in axes]), axes)


@form("numpy.fft", "fftshift")
def fftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, 1)


@form("numpy.fft", "ifftshift")
def ifftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, -1)
