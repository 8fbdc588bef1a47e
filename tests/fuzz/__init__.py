"""Differential fuzzing; see docs/fuzzing.md."""
