"""Benchmarks of tracejit against NumPy and other compilers: `python -m bench --help`."""
