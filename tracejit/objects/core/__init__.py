"""Emitting code along one path: references, checks and exits, and merging such paths."""
