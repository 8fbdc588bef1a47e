"""Other projects' tests, run plainly and under `jit`, and compared. See docs/dev/parity.md."""
