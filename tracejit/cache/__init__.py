"""The disk cache: bytes by key, private to one user and one installation.

`store` is the entry. The backend keeps machine code here, and `runtime/stored/` keeps traces.
"""
