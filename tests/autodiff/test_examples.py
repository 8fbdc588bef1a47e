import pytest

from bench import gradients, jacobians
from examples import growing_embedding, train_network, wave_inversion


def _assert_compiled(function, traces):
    stats = function.stats()
    assert (stats.breaks, stats.fallbacks, stats.exits) == (0, 0, 0)
    assert stats.traces <= traces
    assert stats.trace_runs >= stats.calls - traces


def test_network_learns():
    assert train_network.main() > 0.97
    _assert_compiled(train_network.train, traces=1)


def test_embedding_grows_and_learns():
    nearest = growing_embedding.main()
    assert all(nearest[word] in topic for topic in growing_embedding.TOPICS for word in topic)
    _assert_compiled(growing_embedding.learn, traces=5)


def test_wave_speeds_are_recovered():
    assert wave_inversion.main() < 0.1
    _assert_compiled(wave_inversion.misfit_and_gradient, traces=1)


def test_epidemic_rates_are_recovered():
    pytest.importorskip("scipy")
    from examples import fit_epidemic

    assert abs(fit_epidemic.main()).max() < 3
    _assert_compiled(fit_epidemic.jacobian, traces=1)


def test_jacobian_benchmark_runs(capsys):
    jacobians.main(["burgers", "--scale", "0.01", "--repeats", "1", "--no-jax"])
    assert "burgers" in capsys.readouterr().out


def test_benchmark_runs(capsys):
    gradients.main(["rosenbrock", "wave", "--scale", "0.01", "--repeats", "1", "--no-jax"])
    assert "rosenbrock" in capsys.readouterr().out
