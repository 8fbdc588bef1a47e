"""Running what the object compiler (`tracejit/objects/`) makes, where traces gain nothing.

`tier.py` offers it a function's calls and hot loops. `target.py` is one such function or loop: it
is compiled, and compiled again when a run has taught something. `verdict.py` says whether a program
is worth having, and `finishing.py` has CPython go on after an exit.
"""
