"""Applying a schedule: writing a loop tree out as scalar nodes. This package decides nothing."""
