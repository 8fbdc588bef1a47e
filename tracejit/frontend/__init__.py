"""From bytecode to a trace: decoding, the symbolic interpreter, guards and resuming."""
