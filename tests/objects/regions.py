"""Running a function under `jit` with only its loops and callees given to the object compiler.

Each is entered after a few counts in CPython, so loops begin with real iterators on their stacks.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from unittest import mock

from fuzz.regions import always_hot
from objects import harness
from objects.outcomes import outcome_of

import tracejit
from tracejit.runtime.jitted import dispatcher_of
from tracejit.runtime.object_offers import ObjectOffers
from tracejit.runtime.regions.loops import Loop
from tracejit.runtime.regions.spots import Spot, SpotState


def check_regions(function: Callable, *makers: harness.Maker, compiles: int = 40) -> int:
    """How often compiled code was entered."""
    file, always = function.__code__.co_filename, property(lambda spot: True, lambda *_: None)
    with (
        harness.unlimited(compiles),
        always_hot(random.Random(function.__code__.co_code)),
        mock.patch.object(ObjectOffers, "_offer", lambda *_: False),
        mock.patch.object(Spot, "is_for_objects", always, create=True),
        mock.patch.object(Loop, "refused_by_objects", lambda x: x.give_up(SpotState.REFUSED)),
        mock.patch.multiple(Spot, _is_hopeless=lambda *_: False, _defers=lambda *_: False),
    ):
        jitted = tracejit.jit(function, cache=False)
        for number, make in [*enumerate(makers)] * 3:
            expected, found = (outcome_of(x, make, file) for x in (function, jitted))
            harness.require_same(expected, found, f"call {number}, in parts")
    return dispatcher_of(jitted).regions.object_runs
