import gc

import pytest


@pytest.fixture(autouse=True)
def no_collections():
    """A collection runs callbacks at any point, and CPython drops what a handler raises in one."""
    gc.disable()
    yield
    gc.enable()
