"""Regions: loops and callees that are compiled by themselves, from the values that they really get.

Code that is not compiled whole runs *watched*: CPython runs a copy with hooks that count its work
(`watch.py`, `work.py`). Each loop and function is a *spot* (`spots.py`, `loops.py`). Once a loop
is hot, its frame stops at the header, the loop runs as a jitted function of the frame's variables,
and the frame is resumed wherever that left off (`frames.py`, `iterators.py`).

Watching needs neither NumPy nor the compiler, which are imported when a spot gets hot.
"""
