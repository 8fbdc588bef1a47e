"""The disk cache: bytes by key, private to one user and one installation."""
