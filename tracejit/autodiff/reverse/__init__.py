"""Reverse mode: appending the backward pass of a stretch of trace to that trace."""
