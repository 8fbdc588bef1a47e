"""Differential fuzzing; see docs/dev/fuzzing.md."""
