"""The tracer's model of a running program: symbolic values, frames, the heap and snapshots."""
