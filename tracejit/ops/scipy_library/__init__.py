"""Composites for SciPy's functions. They are found by name, so SciPy is never imported.

    special          `logsumexp` and the softmaxes
    distributions    what `pdf`, `cdf` and the like do for every distribution of `scipy.stats`
    families         the formulas of each distribution
    linalg           factors and solvers, by SciPy's own LAPACK
    multivariate     the multivariate normal density
    sparse           sparse matrices times dense arrays

They follow SciPy's own formulas, so that results differ only as compiled NumPy's do. A derivative
uses the forms in `ops/derivatives/` instead.
"""

from tracejit.ops.scipy_library import linalg, special  # noqa: F401
