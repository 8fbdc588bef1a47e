"""The derivatives of library functions, in plain NumPy. Only a derivative's trace uses them.

A *form* is a composite that stands for a function which otherwise runs in Python. It may use
whatever has a derivative: `median` is `sort` and a mean, and `sort` is a gather.

Where only the library can compute the value, the form calls a `routine` of `ir/routines.py`. That
has a *rule* for each operand, as `library/tangents.py` describes, which serves both modes.

Like any composite, this code is only traced. An `assert` stands where the library would raise.
"""

from tracejit.ops.derivatives import (  # noqa: F401
    decompositions,
    densities,
    fourier,
    order,
    solves,
    special,
    spectra,
)
