"""Finished traces in the disk cache, so that a later process need not trace at all."""
