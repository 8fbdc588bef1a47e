"""Array-likes in loops, across graph breaks, from one call to the next, and on disk."""

import warnings

import numpy as np
import pytest

import tracejit
from arraylikes import samples
from arraylikes.comparison import difference, evaluating
from tracejit.ir.arraylikes import labelled, series


def _needs(package, module):
    library = pytest.importorskip(package)
    if not module.is_usable():
        pytest.skip("this release is opaque, which test_releases.py covers")
    return library


@pytest.fixture
def pd():
    return _needs("pandas", series)


@pytest.fixture
def xr():
    return _needs("xarray", labelled)


def _taking(make, *names, **options):
    return lambda: {name: make(**options)[name] for name in names}


def _stats(function, *makers, **options):
    """The statistics of calls that all agree with plain Python."""
    jitted = tracejit.jit(function, hot=0, **options)
    assert [difference(function, jitted, make) for make in makers] == [None] * len(makers)
    return jitted.stats()


def _relax(u, f, steps):
    for _ in range(steps):
        u = u + 0.25 * (f - u)
    return u


@pytest.mark.parametrize("family", ["masked", "series", "labelled"])
def test_a_loop_that_carries_one_is_a_single_kernel(family, request):
    if family != "masked":
        request.getfixturevalue("pd" if family == "series" else "xr")
    other = "row" if family == "labelled" else "b"  # The attributes of `b` would take turns.
    stats = _stats(_relax, _taking(getattr(samples, family), "a", other, "n"))
    assert (stats.kernels, stats.compiled_calls, stats.breaks, stats.exits) == (1, 1, 0, 0)


def test_a_loop_of_no_iterations_returns_its_argument():
    a, b = _taking(samples.masked, "a", "b")().values()
    with evaluating():
        jitted = tracejit.jit(_relax, hot=0)
        assert [jitted(a, b, steps) is a for steps in (2, 0, 1)] == [False, True, False]


def test_a_loop_over_elements_can_tell_the_masked_ones():
    def total(row):
        amount = 0.0
        for k in range(len(row)):
            if row[k] is not np.ma.masked:
                amount += row[k]
        return amount, row[1]

    stats = _stats(total, _taking(samples.masked, "row"))
    assert (stats.compiled_calls, stats.exits) == (1, 0)


@pytest.mark.exits("NumPy does the arithmetic on its constant")
def test_arithmetic_on_a_masked_element():
    with evaluating():
        _stats(lambda row: row[0] + row[1] + row[2], _taking(samples.masked, "row"))


def test_one_trace_serves_any_labels_and_another_the_misaligned(pd):
    def make(name, index, other=None):
        return lambda: {
            "a": pd.Series(np.arange(3.0), index, name=name),
            "b": pd.Series(np.ones(3), other or index, name="b"),
        }

    def f(a, b):
        return np.exp(a) * b

    aligned = (
        make("x", [1, 2, 3]),
        make("y", list("abc")),
        make(7, pd.date_range("2020", periods=3)),
    )
    with evaluating():
        assert _stats(f, *aligned).traces == 1
        stats = _stats(f, make("x", [1, 2, 3], [3, 2, 1]), aligned[0])
    assert (stats.traces, stats.breaks, stats.exits) == (2, 1, 0)


def test_arithmetic_after_the_librarys_own_work_is_compiled(pd):
    def f(df):
        centred = df.p - df.groupby("text")["p"].transform("mean")
        return np.tanh(centred * centred + df.q)

    stats = _stats(f, *[_taking(samples.series, "df")] * 4)
    assert stats.compiled_calls >= 2


@pytest.mark.parametrize("zero", [0.0, 1.0])
def test_only_the_operations_that_warn_in_pandas_do(pd, zero):
    jitted = tracejit.jit(lambda a, b: np.log(a) + a / b * 1e308, hot=0)
    a, b = pd.Series([zero, 8.0]), pd.Series([1.0, 0.0])
    jitted(b + 1, b + 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        jitted(a, b)
    assert [str(x.message) for x in caught] == ["divide by zero encountered in log"] * (not zero)


def test_a_replaced_method_is_called(pd, monkeypatch):
    a = pd.Series([1.0, 2.0])
    with evaluating():
        jitted = tracejit.jit(lambda a: ((a + a).sum(), a * 2), hot=0)
        assert jitted(a)[0] == 6
        monkeypatch.setattr(pd.Series, "sum", lambda _: "sum")
        monkeypatch.setattr(pd.Series, "__mul__", lambda *_: "product")
        assert jitted(a) == ("sum", "product")


def test_subclasses_and_hard_masks_are_opaque():
    class Tagged(np.ma.MaskedArray):
        pass

    def f(a):
        a[0] = 5.0
        return type(a + 1), a.data

    def make(convert):
        return lambda: {"a": convert(np.ma.array([1.0, 2.0], mask=[True, False]))}

    with evaluating():
        assert _stats(f, make(lambda a: a.view(Tagged)), make(np.ma.harden_mask)).breaks >= 2


def test_a_list_keeps_a_memmap(tmp_path):
    def f(table, slots):
        slots[0] = table
        return table * 2

    table, slots = np.memmap(tmp_path / "table", float, "w+", shape=3), [None]
    with evaluating():
        tracejit.jit(f, hot=0)(table, slots)
    assert slots[0] is table


def test_an_option_of_xarrays_is_followed(xr):
    make = _taking(samples.labelled, "a", "b")
    with evaluating():
        jitted = tracejit.jit(lambda a, b: a * b, hot=0)
        assert jitted(**make()).attrs
        with xr.set_options(keep_attrs=False):
            assert not jitted(**make()).attrs


def test_lazy_data_stays_lazy(xr):
    dask_array = pytest.importorskip("dask.array")
    with evaluating():
        result = tracejit.jit(lambda a: np.exp(a) + 1, hot=0)(xr.DataArray(np.ones(4)).chunk(2))
    assert isinstance(result.data, dask_array.Array)


def test_a_stored_trace_serves_and_holds_no_labels(xr, tmp_path, monkeypatch):
    def make():
        a = xr.DataArray(np.ones((2, 3)), dims=("secret_y", "x"), name="secret_name")
        return {"a": a.assign_attrs(secret_key="secret_value")}

    def f(a):
        return a - a.mean("x")

    monkeypatch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path))
    assert [_stats(f, make).disk_traces for _ in range(2)] == [0, 1]
    assert not any(b"secret_" in x.read_bytes() for x in tmp_path.rglob("*") if x.is_file())


@pytest.mark.slow
def test_the_dask_example(xr):
    pytest.importorskip("dask.array")
    from examples import dask_xarray

    weather = dask_xarray.weather(days=4, size=16)
    jitted, plain = (
        dask_xarray.mean_heat_stress(weather, x) for x in dask_xarray.FORMULAS.values()
    )
    xr.testing.assert_allclose(jitted, plain)
    assert dask_xarray.FORMULAS["jitted"].stats().trace_runs


def test_a_masked_array_of_records_with_gaps():
    def f():
        layout = {"names": ["f0", "f1"], "formats": ["S4", "i8"], "offsets": [0, 8]}
        return np.ma.array(np.array([("A", 1)], dtype=layout))

    assert tracejit.jit(f, hot=0)().tolist() == f().tolist()


def _stored(s, out):
    out[:] = (np.log(s) / s).to_numpy()


def _stored_in_a_loop(s, out):
    for k in range(len(out) // 10):
        out[k] = (np.sqrt(s + k) / (s - s)).to_numpy()[-1]


@pytest.mark.any_path("Python finds which operation warns")
@pytest.mark.parametrize("function", [_stored, _stored_in_a_loop])
def test_a_store_loses_no_warning_among_silent_operators(pd, function):
    jitted = tracejit.jit(function, hot=0)
    with pytest.warns(RuntimeWarning, match="invalid value"):
        jitted(pd.Series(np.linspace(-1, 5, 300)), np.zeros(300))
    assert jitted.stats().kernels


@pytest.mark.any_path("the variable is not what the first trace took it for")
def test_a_variable_of_a_dataset_that_is_given_other_dimensions():
    xr = pytest.importorskip("xarray")

    def scaled(dataset, weights):
        dataset["p"] = 7
        return dataset.p * weights

    def inputs():
        return xr.Dataset({"p": (("x", "y"), np.ones((3, 3)))}), xr.DataArray([1.0, 2.0], dims="z")

    jitted = tracejit.jit(scaled, hot=0)
    assert all(jitted(*inputs()).identical(scaled(*inputs())) for _ in range(3))
    assert not any("failed" in str(x) for row in jitted.stats().rows for x in row.reasons)
