"""What the compiler knows: kinds, predictions, and the abstract values and states."""
