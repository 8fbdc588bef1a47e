"""Passes from trace to trace, which end with a Python driver that calls kernels.

`pipeline.py` lists them in order. Each rewrites a list of nodes in place, and its module shows
a small before and after. A node that a pass moves takes the snapshot of its new place.
"""
