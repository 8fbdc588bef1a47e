"""Keep the tests apart from the user's disk cache, and from how they were started."""

import signal
import threading
import uuid

import pytest

pytest_plugins = ["compiled_path", "interrupts.alarms", "verifying"]


@pytest.fixture(scope="session", autouse=True)
def interrupts():
    # A shell's background job ignores Ctrl-C, and a test that sends it would never end.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(scope="session", autouse=True)
def private_disk_cache(tmp_path_factory):
    # Set in the environment, so that child processes inherit it.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path_factory.mktemp("tracejit-cache")))
        # With empty caches, each child would repeat the self-test, which has tests of its own.
        patch.setenv("TRACEJIT_SELF_TEST", "0")
        yield


@pytest.fixture(autouse=True)
def empty_disk_cache(private_disk_cache, tmp_path_factory):
    # What a test traces and compiles must not depend on which tests its worker ran before it.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path_factory.getbasetemp() / uuid.uuid4().hex))
        yield


@pytest.fixture(autouse=True)
def no_leftover_peers():
    # A pool that an earlier test has left idle would keep this one's loops from being promoted.
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread._daemonic = True


@pytest.fixture
def traces_only(monkeypatch):
    """Have the object compiler refuse everything, for a test of what happens then."""
    from tracejit.reasons import Note, Reason
    from tracejit.runtime.object_tier import verdict

    refusal = Note(Reason.NO_GAIN, is_fallback=True)
    monkeypatch.setattr(verdict, "objection", lambda *_, **__: refusal)
