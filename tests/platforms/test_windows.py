"""The cache's privacy on Windows, which rests on access control lists."""

import ctypes
import sys

import pytest

from tracejit.cache import store
from tracejit.platforms import system

pytestmark = [
    pytest.mark.no_jit_here("unit tests of the disk cache"),
    pytest.mark.skipif(sys.platform != "win32", reason="needs Windows"),
]
DACL = 4


def allow_everyone(path, rights):
    from tracejit.platforms import windows_files

    security, descriptor = ctypes.WinDLL("advapi32"), ctypes.c_void_p()
    text = f"D:P(A;;FA;;;{windows_files._user()})(A;;{rights};;;WD)"
    convert = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert convert(text, 1, ctypes.byref(descriptor), None)
    assert security.SetFileSecurityW(str(path), DACL, descriptor)


@pytest.mark.parametrize(("rights", "is_used"), [("FR", True), ("FA", False)])
def test_a_folder_is_used_unless_others_can_write_to_it(caplog, rights, is_used):
    store.write("a", b"1")
    allow_everyone(store.folder(), rights)
    assert (store.read("a") == b"1") is is_used
    assert ("other users can write" in caplog.text) is not is_used
    assert (store.info().problem is None) is is_used


def test_a_file_that_others_can_write_is_not_read():
    store.write("a", b"1")
    allow_everyone(store._path(store.folder(), "a"), "FA")
    assert store.read("a") is None


def test_another_users_folder_is_not_used(monkeypatch):
    store.write("a", b"1")
    monkeypatch.setattr("tracejit.platforms.windows_files._TRUSTED", frozenset())
    monkeypatch.setattr("tracejit.platforms.windows_files._user", lambda: "S-1-5-21-1-2-3-4")
    assert store.info().problem == "it belongs to another user"
    assert store.read("a") is None


def test_the_request_to_rename_is_laid_out_as_windows_reads_it(tmp_path):
    """Wine lacks the atomic kind of rename, but the plain kind takes the same structure."""
    from tracejit.platforms import windows_files

    new, old, plain_kind = tmp_path / "new", tmp_path / "é 計", 3
    new.write_text("new")
    old.write_text("old")
    windows_files._rename(new, old, plain_kind, 1)
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(old, "new")]


def test_the_cpu_count_follows_the_affinity_mask():
    kernel, this = ctypes.WinDLL("kernel32"), ctypes.c_void_p(-1)
    ours, whole = ctypes.c_size_t(), ctypes.c_size_t()
    assert kernel.GetProcessAffinityMask(this, ctypes.byref(ours), ctypes.byref(whole))
    try:
        assert kernel.SetProcessAffinityMask(this, ctypes.c_size_t(ours.value & -ours.value))
        assert system.usable_cpus() == 1
    finally:
        kernel.SetProcessAffinityMask(this, ours)
