"""Keep the tests away from the user's own disk cache."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_disk_cache(tmp_path_factory):
    # Set in the environment, so that child processes inherit it.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path_factory.mktemp("tracejit-cache")))
        yield
