"""Every entry of the table of lowerings gives what NumPy gives."""

import functools

import numpy as np
import pytest
from ops.cases import GROUPS, IN_LOOPS
from ops.comparison import accepted, entries_used, faults, operands

from tracejit.ops.lowerings import COMPOSITES, PRIMITIVES

#: Each layout and each kind of dtype occurs, though not in every pairing.
VARIANTS = [("float64", "C"), ("float32", "F"), ("int16", "strided"), ("complex128", "C")]
EDGE_VARIANTS = [("float64", "strided"), ("bool", "F")]


def _variants_of(name, variants):
    """The variants for which a group's calls are lowered."""
    kinds = GROUPS[name][0]
    chosen = [x for x in variants if np.dtype(x[0]).kind in kinds] if kinds else variants[:1]
    return [(name, *variant) for variant in chosen]


@pytest.mark.parametrize(
    ("name", "dtype", "layout"), [case for name in GROUPS for case in _variants_of(name, VARIANTS)]
)
def test_calls_compile_whole_and_match_numpy(name, dtype, layout):
    sources, make = GROUPS[name][1], functools.partial(operands, dtype, layout)
    if dtype != "float64":
        sources = accepted(sources, make)
    assert faults(sources, make) == []


@pytest.mark.exits(
    "NumPy has to sum the terms that are not finite", name=["einsum"], dtype=["float64"]
)
@pytest.mark.parametrize(
    ("name", "dtype", "layout"),
    [case for name in GROUPS for case in _variants_of(name, EDGE_VARIANTS)],
)
def test_edge_values_match_numpy(name, dtype, layout):
    make = functools.partial(operands, dtype, layout, edges=True)
    assert faults(accepted(GROUPS[name][1], make), make, lowered=False) == []


@pytest.mark.parametrize(
    ("name", "layout", "rows", "columns"),
    [("views", "F", 1, 19), ("joining", "F", 1, 19), ("repeating", "strided", 7, 150)],
)
def test_a_trace_serves_only_the_sizes_that_it_is_right_for(name, layout, rows, columns):
    earlier = functools.partial(operands, "float64", layout)
    make = functools.partial(earlier, rows=rows, columns=columns)
    assert faults(accepted(GROUPS[name][1], make), make, lowered=False, earlier=earlier) == []


@pytest.mark.no_jit_here("it reads the table of lowerings")
def test_every_entry_has_a_case():
    sources = [source for _, group in (GROUPS | IN_LOOPS).values() for source in group]
    used = {entry for source in sources for entry in entries_used(source)}
    assert (PRIMITIVES.keys() | COMPOSITES.keys()) - used == set()
