"""Fourier transforms in a loop, by the compiled loops that `np.fft` itself calls."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.numpy_internals import fourier_function
from tracejit.ops.intrinsics import as_axis, as_int, as_ints, decline, iota, listed, promoted
from tracejit.ops.routines import fourier, looped, settled
from tracejit.ops.table import composite

_SQUARE = np.ones((2, 2), order="F")
#: In NumPy 2.0 a transform is always in C order.
_ORDER = "K" if fourier_function("fft")(_SQUARE).flags.f_contiguous else "C"
#: For the real transforms: whether the complex passes go from the last axis to the first.
_RFFTN_REVERSES = len(fourier_function("rfftn")(_SQUARE, (1, 2, 2), (0, 0, 1))) == 1
_IRFFTN_REVERSES = len(fourier_function("irfftn")(_SQUARE, (1, 2, 2), (0, 0, 1))) == 1


def _opposite(norm: Any) -> Any:
    if not (norm is None or norm in ("backward", "ortho", "forward")):
        decline()
    return "ortho" if norm == "ortho" else "backward" if norm == "forward" else "forward"


def _transform(name: str, a: Any, n: Any, axis: Any, norm: Any) -> Any:
    a, inverse_norm = looped(a), _opposite(norm)
    if a.ndim == 0 or a.dtype == np.float16 or (name == "rfft" and a.dtype.kind == "c"):
        decline()
    axis = as_axis(axis, a.ndim)
    length = a.shape[axis]
    n = as_int(n) if n is not None else 2 * (length - 1) if name == "irfft" else length
    assert length > 0
    assert n > 0
    real, dtype = promoted(a.real, 1.0), promoted(a, 1j)
    if norm == "ortho":
        factor = np.reciprocal(np.sqrt(real.type(n)))
    elif (inverse_norm == "forward") == (name in ("ifft", "irfft")):
        factor = np.reciprocal(real.type(n))
    else:
        factor = None
    if name != "rfft":
        return fourier(name, a, axis, factor, real if name == "irfft" else dtype, n, _ORDER)
    if settled(n % 2 == 0):
        return fourier("rfft_n_even", a, axis, factor, dtype, n // 2 + 1, _ORDER)
    return fourier("rfft_n_odd", a, axis, factor, dtype, n // 2 + 1, _ORDER)


def _along_axes(name: str, a: Any, s: Any, axes: Any, norm: Any) -> Any:
    a = looped(a)
    if axes is None and s is not None:  # NumPy warns that this is deprecated.
        decline()
    axes = tuple(range(a.ndim)) if axes is None else listed(axes)
    axes = tuple([as_axis(axis, a.ndim) for axis in axes])
    if not axes:
        decline()
    if s is None:
        sizes = tuple([a.shape[axis] for axis in axes])
        if name == "irfft":
            sizes = (*sizes[:-1], 2 * (sizes[-1] - 1))
    else:
        sizes = as_ints(listed(s))
        if len(sizes) != len(axes):
            decline()
        pairs = zip(sizes, axes, strict=True)
        sizes = tuple([a.shape[axis] if settled(n == -1) else n for n, axis in pairs])
    passes = tuple(zip(sizes, axes, strict=True))
    if name == "rfft":
        a = _transform(name, a, sizes[-1], axes[-1], norm)
        for n, axis in passes[:-1][:: -1 if _RFFTN_REVERSES else 1]:
            a = _transform("fft", a, n, axis, norm)
    elif name == "irfft":
        for n, axis in passes[:-1][:: -1 if _IRFFTN_REVERSES else 1]:
            a = _transform("ifft", a, n, axis, norm)
        a = _transform(name, a, sizes[-1], axes[-1], norm)
    else:
        for n, axis in passes[::-1]:
            a = _transform(name, a, n, axis, norm)
    return a


def _transforms(name: str) -> None:
    @composite(fourier_function(name))
    def line(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        return _transform(name, a, n, axis, norm)

    @composite(fourier_function(f"{name}2"))
    def plane(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
        return _along_axes(name, a, s, axes, norm)

    @composite(fourier_function(f"{name}n"))
    def volume(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
        return _along_axes(name, a, s, axes, norm)


_transforms("fft")
_transforms("ifft")
_transforms("rfft")
_transforms("irfft")


@composite(fourier_function("hfft"))
def hfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return _transform("irfft", np.conjugate(looped(a)), n, axis, _opposite(norm))


@composite(fourier_function("ihfft"))
def ihfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return np.conjugate(_transform("rfft", a, n, axis, _opposite(norm)))


def _spacing(n: Any, d: Any) -> Any:
    if looped(d).ndim or isinstance(n, (bool, np.bool, np.ndarray)):
        decline()
    assert as_int(n) > 0
    return 1.0 / (n * d)


@composite(fourier_function("fftfreq"))
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    spacing, count = _spacing(n, d), as_int(n)
    steps = iota(count)
    return np.where(2 * steps < count, steps, steps - count) * spacing


@composite(fourier_function("rfftfreq"))
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    spacing = _spacing(n, d)
    return iota(as_int(n) // 2 + 1) * spacing
