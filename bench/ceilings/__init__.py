"""Ports of the `large` programs to C, which show what this machine can do with them."""
