"""Passes from trace to trace, which end with a driver that calls kernels."""
