"""A pytest plugin that fails a test unless a jitted call ran to its end in compiled code.

A jitted function gives the right answer when it falls back to Python, so a comparison with plain
Python proves nothing until compiled code is known to have run. A test that expects something
else says so with one of `MARKERS` and a reason, and then fails if the marker is untrue.
"""

MARKERS = {
    "exits": "compiled code runs, but CPython finishes every call",
    "falls_back": "jitted functions are called, and no compiled code runs",
    "no_jit_here": "for unit tests and child processes, usually on a whole module; "
    "a test that does call a jitted function in this process is still checked",
}


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}(reason): {meaning}")
