import os

import pytest

from tracejit.backend import threads
from tracejit.platforms import system

pytestmark = pytest.mark.no_jit_here("unit tests of the default thread count")


@pytest.fixture(autouse=True)
def eight_cpus(monkeypatch, tmp_path):
    if os.name == "posix":
        monkeypatch.setattr(system, "_affinity", lambda: 8)
        monkeypatch.setattr(system, "_MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr(system, "_CGROUPS", tmp_path)
    else:
        monkeypatch.setattr(system, "usable_cpus", lambda: 8)
    monkeypatch.delenv("TRACEJIT_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize(
    ("ours", "openmp", "count"),
    [("", "", 8), ("3", "1", 3), ("12", "", 12), ("", "4,2", 4), ("", "64", 8), ("999", "", 256)],
)
def test_variables(monkeypatch, ours, openmp, count):
    monkeypatch.setenv("TRACEJIT_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert threads.default_count() == count


@pytest.mark.parametrize("value", ["many", "0", "-2", "1.5"])
def test_a_bad_value_is_logged_once_and_ignored(monkeypatch, caplog, value):
    monkeypatch.setenv("TRACEJIT_NUM_THREADS", value)
    assert threads.default_count() == threads.default_count() == 8
    assert caplog.text.count("TRACEJIT_NUM_THREADS") == 1


@pytest.mark.skipif(os.name != "posix", reason="Windows has no cgroups")
@pytest.mark.parametrize(
    ("membership", "files", "count"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/a/b", {"a/b/cpu.max": "600000 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/outside", {"cpu.max": "5000 100000"}, 1),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8),
    ],
)
def test_cgroup_quota(tmp_path, membership, files, count):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads.default_count() == count
