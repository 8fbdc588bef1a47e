"""Presenting traces, kernels and counts to the user, as text, graphs and HTML.

The runtime gathers the facts and calls this package, which knows nothing of the runtime.
"""
