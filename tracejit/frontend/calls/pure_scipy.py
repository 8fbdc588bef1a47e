"""The functions of SciPy that only compute a result from their arguments.

Given data, each is a library call and no graph break. The list is explicit, since others print,
draw random numbers, or set options, and a trial call would not show that.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tracejit.frontend.classes import home_of
from tracejit.frontend.model.symbolic import Sym

_NAMES = {
    "fft": """
        fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn dct idct dst
        idst dctn idctn dstn idstn fftfreq rfftfreq fftshift ifftshift
    """,
    "integrate": "trapezoid simpson romb cumulative_trapezoid cumulative_simpson",
    "interpolate": "interpn pchip_interpolate barycentric_interpolate krogh_interpolate griddata",
    "linalg": """
        solve solve_banded solveh_banded solve_triangular solve_toeplitz solve_circulant inv det
        pinv pinvh lstsq norm lu lu_factor lu_solve cholesky cho_factor cho_solve cholesky_banded
        cho_solve_banded ldl qr rq svd svdvals orth null_space polar schur hessenberg eig eigvals
        eigh eigvalsh eig_banded eigvals_banded eigh_tridiagonal eigvalsh_tridiagonal expm sqrtm
        cosm sinm solve_sylvester solve_continuous_lyapunov solve_discrete_lyapunov
        solve_continuous_are solve_discrete_are orthogonal_procrustes subspace_angles block_diag
        toeplitz hankel circulant companion hadamard hilbert khatri_rao matmul_toeplitz
    """,
    "ndimage": """
        convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d gaussian_laplace
        gaussian_gradient_magnitude uniform_filter uniform_filter1d minimum_filter minimum_filter1d
        maximum_filter maximum_filter1d median_filter percentile_filter rank_filter laplace sobel
        prewitt binary_erosion binary_dilation binary_opening binary_closing binary_fill_holes
        grey_erosion grey_dilation grey_opening grey_closing label center_of_mass sum_labels shift
        rotate zoom affine_transform map_coordinates spline_filter
    """,
    "optimize": "nnls linear_sum_assignment",
    "signal": """
        convolve correlate convolve2d correlate2d fftconvolve oaconvolve correlation_lags lfilter
        lfilter_zi filtfilt sosfilt sosfiltfilt savgol_filter medfilt medfilt2d wiener hilbert
        detrend decimate resample resample_poly upfirdn butter cheby1 firwin freqz get_window
        periodogram welch csd coherence spectrogram stft istft find_peaks argrelmax argrelmin
    """,
    "spatial.distance": """
        cdist pdist squareform euclidean sqeuclidean cityblock chebyshev minkowski cosine
        correlation hamming mahalanobis jensenshannon
    """,
    "special": """
        logsumexp softmax log_softmax comb perm factorial factorial2 multigammaln polygamma zeta
        lambertw spherical_jn spherical_yn
    """,
    "stats": """
        skew kurtosis moment sem zscore iqr variation gmean hmean trim_mean median_abs_deviation
        mode rankdata percentileofscore entropy wasserstein_distance energy_distance circmean
        circstd pearsonr spearmanr kendalltau linregress theilslopes ttest_1samp ttest_ind
        ttest_rel mannwhitneyu ks_2samp chisquare f_oneway kruskal
    """,
}
_PURE = {f"scipy.{module}": frozenset(names.split()) for module, names in _NAMES.items()}
#: Given one of these, a function may draw, print, or write to an array even if that is read-only.
_IMPURE_PARAMETERS = ("overwrite", "permutations", "random_state", "rng", "show", "plot")


def is_listed(function: Any) -> bool:
    # A wrapper of the user's may have copied the name and module of a function of SciPy's.
    if not (home_of(function) or str(getattr(function, "__module__", ""))).startswith("scipy."):
        return False
    name = getattr(function, "__name__", "")
    modules = (sys.modules.get(module) for module, names in _PURE.items() if name in names)
    return any(getattr(module, name, None) is function for module in modules)


def is_pure_call(function: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> bool:
    if not is_listed(function):
        return False
    try:
        given = inspect.signature(function).bind(*args, **kwargs).arguments | dict(kwargs)
    except (TypeError, ValueError):
        return False
    risky = (value for name, value in given.items() if name.startswith(_IMPURE_PARAMETERS))
    return all(value is None or value is False for value in risky)
