"""Running what the object compiler (`tracejit/objects/`) makes, where traces gain nothing.

`choice.py` says which calls and loops it is offered, and needs no compiler. `tier.py` keeps their
*targets*. `target.py` is one such function or loop: it is compiled, and compiled again when a run
has taught something. `verdict.py` says whether a program is worth having. `calls.py` serves whole
calls, `finishing.py` has CPython go on after an exit, and `describing.py` gathers for reports.
"""
