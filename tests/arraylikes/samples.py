"""Seeded array-likes, under the names that the cases use."""

import numpy as np

#: What may be special about the data.
VARIANTS = ("usual", "clean", "edges", "missing", "empty")
_EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, 1e-310, 0.0]


def _numbers(rng, shape, dtype, variant, may_be_nan=True):
    """Quarters, whose sums and products are exact in any order."""
    if np.dtype(dtype).kind == "b":
        return rng.random(shape) < 0.5
    values = rng.integers(1, 24, shape) * rng.choice([-1, 1, 1], shape)
    if np.dtype(dtype).kind != "f":
        values = np.abs(values) if np.dtype(dtype).kind == "u" else values
        return np.where((values == 2) & (variant == "edges"), 0, values).astype(dtype)
    values = (values / 4).astype(dtype)
    if variant == "edges":
        places = rng.permutation(values.size)[: len(_EDGES)]
        values.flat[places] = np.array(_EDGES).astype(dtype)[: len(places)]
    elif variant != "clean" and may_be_nan:
        values[rng.random(shape) < (1 if variant == "missing" else 0.15)] = np.nan
    return values


def masked(dtype="float64", variant="usual", seed=0, columns=19):
    rng = np.random.default_rng(seed)
    shape = 5, 0 if variant == "empty" else columns

    def make(shape, share, **options):
        share = {"clean": 0, "missing": 1}.get(variant, share)
        mask = rng.random(shape) < share
        mask[..., 1:2] = share > 0  # A reduction down the rows then has something to mask.
        return np.ma.array(_numbers(rng, shape, dtype, variant, False), mask=mask, **options)

    return {
        "a": make(shape, 0.2),
        "b": make(shape, 0.2, fill_value=7),
        "row": make(shape[1:], 0.2),
        "bare": np.ma.array(_numbers(rng, shape, dtype, variant, False)),
        "v": _numbers(rng, shape, dtype, variant, False),
        "c": rng.random(shape) < 0.4,
        "x": 0.75,
        "n": 3,
    }


def series(dtype="float64", variant="usual", seed=0, columns=19):
    import pandas as pd

    rng, size = np.random.default_rng(seed), 0 if variant == "empty" else columns
    index = pd.Index(rng.permutation(size) * 3, name="id")

    def make(index, name, kind=dtype):
        return pd.Series(_numbers(rng, size, kind, variant), index=index, name=name)

    noted = make(index.copy(), "a")
    noted.attrs = {"unit": "m", "range": [0, 1]}
    frame = pd.DataFrame({"p": make(index, None), "q": make(index, None), "text": "t"})
    return {
        "a": make(index, "a"),
        "b": make(index.copy(deep=True), "b"),
        "noted": noted,
        "shuffled": make(index[::-1], "a"),
        "c": make(index, "c", bool),
        "df": frame,
        "v": _numbers(rng, size, dtype, variant),
        "x": 0.75,
        "n": 3,
    }


def labelled(dtype="float64", variant="usual", seed=0, columns=19):
    import xarray as xr

    rng, sizes = np.random.default_rng(seed), {"t": 3, "y": 5, "x": columns * (variant != "empty")}

    def make(dims, name, attrs, start=0, **more):
        coords = {x: (x, np.arange(sizes[x]) / 2 + start, {"axis": x}) for x in dims if x != "t"}
        values = _numbers(rng, [sizes[x] for x in dims], dtype, variant)
        return xr.DataArray(values, coords | more, tuple(dims), name, attrs)

    a = make("yx", "a", {"unit": "m", "range": [0, 1]}, height=2.0)
    b = make("yx", "b", {"unit": "s", "range": [0, 1], "by": "b"}, height=2.0)
    return {
        "a": a,
        "b": b,
        "cube": make("xty", "a", {}, area=(("x", "y"), np.ones((sizes["x"], 5)))),
        "row": make("x", None, {}),
        "shifted": make("yx", "a", {}, start=1),
        "higher": make("yx", "a", {}, height=10.0),
        "ds": xr.Dataset({"p": a.copy(), "q": b.copy()}),
        "v": _numbers(rng, sizes["x"], dtype, variant),
        "x": 0.75,
        "n": 3,
    }
