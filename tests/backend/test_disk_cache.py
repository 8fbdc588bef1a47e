import errno
import os
import stat

import pytest
from native_code import compiled, run_python, scaling

from tracejit.backend import compiler, machine, target
from tracejit.cache import store
from tracejit.platforms import system

pytestmark = pytest.mark.no_jit_here("unit tests of the disk cache")
posix_only = pytest.mark.skipif(os.name != "posix", reason="see tests/platforms/test_windows.py")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_entries_round_trip_and_are_private(folder):
    assert store.read("key") is None
    assert not folder.exists()
    store.write("key", b"data")
    assert store.read("key") == b"data"
    assert store.read("other") is None
    for path in folder, *folder.rglob("*"):
        assert system.exposure(path) is None
        assert os.name != "posix" or stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_a_second_process_loads_without_numba():
    script = """
        fn = define("double", "double")
        fn.call("tj_take_flags", "i32")
        fn.ret(fn.call("sqrt", "double", *fn.parameters))
        if os.environ.get("IN_MEMORY_FIRST"):
            compiled(fn, cache=False)
        f = compiled(fn, cache=True)
        print(f(4), f.loaded.from_disk, "numba" in sys.modules)
    """
    assert run_python(script, IN_MEMORY_FIRST="1") == "2.0 False True"
    assert run_python(script) == "2.0 True False"
    lacking = "-bmi2" if target.host().is_x86 else "-dotprod"
    assert run_python(script, NUMBA_CPU_FEATURES=lacking) == "2.0 False True"


def test_nothing_is_written_unless_asked(folder):
    compiled(scaling(31.5))
    assert not folder.exists()


def test_damaged_code_and_new_versions_cost_a_recompile(folder, monkeypatch):
    def load_afresh():
        machine._recent.clear()
        machine._in_use.clear()
        function = compiled(scaling(41.5), cache=True)
        assert function(2) == 83
        return function.loaded.from_disk

    assert [load_afresh(), load_afresh()] == [False, True]
    (entry,) = files(folder)
    good = entry.read_bytes()
    for damaged in b"", good[:-1], good + b"0", good[:200] + bytes([good[200] ^ 1]) + good[201:]:
        entry.write_bytes(damaged)
        assert [load_afresh(), load_afresh()] == [False, True]
    monkeypatch.setattr(compiler, "fingerprint", lambda: "another version")
    assert not load_afresh()


def test_an_entry_under_the_wrong_name_is_a_miss(folder):
    store.write("a", b"1")
    store.write("b", b"2")
    first, second = files(folder)
    first.replace(second)
    assert store.read("a") is store.read("b") is None


@posix_only
@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_a_folder_that_others_can_write_is_not_used(folder, caplog, mode):
    store.write("a", b"1")
    folder.chmod(mode)
    store.write("b", b"2")
    assert store.read("a") is None
    assert len(files(folder)) == 1
    assert caplog.text.count("other users can write") == 1
    assert store.info().problem


@posix_only
def test_exposed_files_and_other_users_folders_are_not_read(folder, monkeypatch):
    store.write("a", b"1")
    files(folder)[0].chmod(0o666)
    assert store.read("a") is None
    store.write("a", b"1")
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert store.read("a") is None


@posix_only
def test_a_full_disk_leaves_nothing_behind(folder):
    run_python("""
        import resource
        from tracejit.cache import store
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        store.write("a", bytes(1000))
    """)
    assert not files(folder)


def test_a_read_only_folder_is_still_read(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "read-only")

    store.write("a", b"1")
    # Permission bits would not stop root.
    monkeypatch.setattr(os, "mkdir", refuse)
    monkeypatch.setattr(store, "open", refuse, raising=False)
    store.write("a", b"2")
    monkeypatch.delattr(store, "open")
    assert store.read("a") == b"1"


def test_a_file_in_place_of_the_folder(folder):
    folder.write_text("mine")
    store.write("a", b"1")
    assert store.read("a") is None
    assert store.info().problem
    assert store.clear() == 0


def test_a_killed_writers_draft_is_ignored_and_later_removed(folder):
    run_python("""
        from tracejit.cache import store
        store.system.replace_file = lambda *_: os._exit(0)
        store.write("a", b"1")
    """)
    (draft,) = files(folder)
    assert store.read("a") is None
    os.utime(draft, (0, 0))
    store.write("a", b"2")
    assert not draft.exists()


@posix_only
def test_sixteen_processes_at_once():
    run_python("""
        from tracejit.cache import store
        children = []
        for n in range(16):
            if (child := os.fork()) == 0:
                for _ in range(20):
                    store.write("key", bytes([n]) * 50_000)
                    assert len(set(store.read("key"))) == 1
                os._exit(0)
            children.append(child)
        assert not any(os.waitpid(child, 0)[1] for child in children)
    """)
    assert store.info().entries == 1


def test_the_least_recently_used_entries_go_at_the_limit(folder, monkeypatch):
    monkeypatch.setattr(store, "_SHARDS", 1)
    monkeypatch.setattr(store, "SIZE_LIMIT", 3 * 4096)
    for age, key in enumerate("abc"):
        store.write(key, b"1")
        os.utime(store._path(folder, key), (age, age))
    store.read("a")
    store.write("d", b"1")
    store.write("e", bytes(4 * 4096))
    assert [key for key in "abcde" if store.read(key)] == ["a", "c", "d"]
    assert store.info().size == store.info().limit


def test_clear_removes_only_our_files(folder):
    for key in "abc":
        store.write(key, b"1")
    theirs = {folder / "notes.entry", files(folder)[0].with_name("notes.txt")}
    for path in theirs:
        path.write_text("mine")
    assert store.info().entries == store.clear() == 3
    assert set(files(folder)) == theirs
