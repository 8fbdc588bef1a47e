"""The parameters of the methods of NumPy's generators, and the values that they accept."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tracejit.frontend.calls.draws.sampling import INTEGER_METHOD, LONG
from tracejit.ir.originals import np


class Parameter(NamedTuple):
    name: str
    #: A required parameter has `...`, which is no number.
    default: Any = ...
    #: A least value of 0 excludes -0.0, as in NumPy.
    least: float | None = None
    most: float | None = None
    is_whole: bool = False


_SCALE, _POSITIVE = Parameter("scale", 1.0, least=0), math.ulp(0)
#: Each method's parameters, up to `size`.
PARAMETERS: dict[str, list[Parameter]] = {
    "random": [],
    "standard_normal": [],
    "standard_exponential": [],
    "uniform": [Parameter("low", 0.0), Parameter("high", 1.0)],
    "normal": [Parameter("loc", 0.0), _SCALE],
    "lognormal": [Parameter("mean", 0.0), Parameter("sigma", 1.0, least=0)],
    "exponential": [_SCALE],
    "gamma": [Parameter("shape", least=0), _SCALE],
    "beta": [Parameter("a", least=_POSITIVE), Parameter("b", least=_POSITIVE)],
    "poisson": [Parameter("lam", 1.0, least=0, most=1e18)],
    "binomial": [Parameter("n", least=0, is_whole=True), Parameter("p", least=0, most=1.0)],
    "integers": [Parameter("low"), Parameter("high", None)],
    "randint": [Parameter("low"), Parameter("high", None)],
    "choice": [Parameter("a")],
}
SYNONYMS = {"rand": "random", "random_sample": "random", "randn": "standard_normal"}


def bind(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
    """Each parameter's argument or default, and the size's. None if the call has any other."""
    if name in ("rand", "randn"):
        return None if kwargs else {"size": tuple(args) or None}
    if (parameters := PARAMETERS.get(SYNONYMS.get(name, name))) is None:
        return None
    defaults = {x.name: x.default for x in parameters} | {"size": None}
    names = list(defaults)
    keywords = {*names[len(args) :], *(["p"] if name == "choice" else [])}
    if len(args) > len(names) or not kwargs.keys() <= keywords:
        return None
    return defaults | dict(zip(names, args, strict=False)) | dict(kwargs)


@functools.cache
def chooses_as_we_do(cls: Any) -> bool:
    """Test that this NumPy's `choice` makes one plain draw, which NumPy does not promise."""
    chooser, reference = (cls(np.random.PCG64(0)) for _ in range(2))
    integer, chances = getattr(reference, INTEGER_METHOD[cls]), np.full(40, 0.025)
    return all(
        chooser.choice(count) == integer(count)
        and chooser.choice(40, p=chances) == np.sum(chances.cumsum() <= reference.random())
        for count in (1, 5, 99, min(2**40, LONG.max), 7)
    )
