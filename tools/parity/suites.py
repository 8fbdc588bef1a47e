"""The test suites that are sampled, and the differences that the contract allows in them."""

from __future__ import annotations

import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Suite:
    #: How many tests a run takes from it at scale 1.
    sample: int
    package: str
    #: Its files are `<folder>/test_<topic>.py` in the package. No chosen test uses the network.
    folder: str
    topics: str
    #: A pattern for the modules whose functions are jitted. Without it, the tests themselves are.
    library: str = ""
    #: Or a module, each call of whose functions is made from a jitted loop.
    looped: str = ""
    #: Whether the tests go straight to the object compiler.
    is_for_objects: bool = False

    def root(self) -> Path | None:
        """The package's folder, if it is installed."""
        spec = importlib.util.find_spec(self.package)
        return Path(spec.origin).parent if spec and spec.origin else None


SUITES = {
    "numpy-lib": Suite(
        60, "numpy", "lib/tests",
        "arraypad arraysetops function_base histograms index_tricks nanfunctions polynomial "
        "shape_base stride_tricks twodim_base type_check ufunclike",
    ),
    "numpy-core": Suite(
        80, "numpy", "_core/tests",
        "einsum function_base indexing item_selection numeric regression scalarmath shape_base "
        "umath",
    ),
    "numpy-arrays": Suite(
        60, "numpy", "_core/tests",
        "api half indexerrors multiarray nep50_promotions scalar_ctors scalar_methods ufunc "
        "umath_complex",
    ),
    "numpy-records": Suite(30, "numpy", "_core/tests", "datetime records"),
    "numpy-masked": Suite(40, "numpy", "ma/tests", "core extras old_ma regression subclassing"),
    "numpy-recfunctions": Suite(10, "numpy", "lib/tests", "recfunctions"),
    "numpy-fft": Suite(15, "numpy", "fft/tests", "helper pocketfft", looped="numpy.fft"),
    "numpy-linalg": Suite(15, "numpy", "linalg/tests", "linalg regression", looped="numpy.linalg"),
    "cpython": Suite(
        100, "test", ".",
        "augassign bool complex dict enumerate exception_variations exceptions float generators "
        "grammar index int iter keywordonlyarg list math named_expressions positional_only_arg "
        "pow raise range scope slice super tuple with",
    ),
    "cpython-objects": Suite(
        60, "test", ".",
        "binop class cmath compare contains decorators deque descr dictcomps dictviews fstring "
        "funcattrs isinstance long operator patma property richcmp set sort unary",
    ),
    "cpython-containers": Suite(
        60, "test", ".",
        "bisect deque dict enumerate generators genexps heapq iter itertools list set sort tuple",
        is_for_objects=True,
    ),
    "scipy-signal": Suite(
        30, "scipy", "signal/tests",
        "array_tools czt filter_design peak_finding savitzky_golay waveforms windows",
        r"scipy\.signal\.",
    ),
    "scipy-stats": Suite(
        10, "scipy", "stats/tests",
        "binned_statistic contingency entropy kdeoth morestats mstats_basic rank variation",
        r"scipy\.stats\._?(binned_statistic|contingency|entropy|kde|morestats|mstats_basic|variation)",
    ),
    "sklearn": Suite(
        1, "sklearn", "metrics/tests", "classification ranking regression",
        r"sklearn\.metrics\._(base|classification|ranking|regression)",
    ),
}  # fmt: skip

#: For each row of "Every difference" in docs/contract.md, patterns for the tests that it excuses.
ALLOWED = {
    "Other math functions, and small integer powers": [
        r"Test(Geom|Log)space::test_(physical_quantities|subclass)$",
    ],
    "Complex arithmetic": [r"test_czt_points$"],
    "The identity of tuples, slices, strings, numbers and iterators": [
        r"TupleTest::test_track_literals$",
        r"TestReversed::test_range_optimization$",
        r"SliceTest::test_copy$",
        r"OperatorTestCase::test_is(_not)?$",
    ],
    "Floating-point `RuntimeWarning`s": [
        r"test_float_divmod_corner_cases$",  # It filters by the operation that they name.
        r"test_scalar_unsigned_integer_overflow",  # It never uses the value.
    ],
    "A loop over a dict that swaps some of its keys for others": [
        r"test_mutating_iteration_delete",
    ],
    # These count references.
    "When an object is freed": [
        r"test_(for_reference_leak|take_object_fail|take_refcount|bug1229429)$",
        r"TestLeaks::test_frompyfunc_leaks",
        r"(test_ufunc_out_casterrors|TestTake::test_refcounting|test_object_array_self_copy)$",
    ],
}


def excuse(test: str) -> str | None:
    """The subject in the contract that allows this test to differ."""
    for subject, patterns in ALLOWED.items():
        if any(re.search(pattern, test) for pattern in patterns):
            return subject
    return None
