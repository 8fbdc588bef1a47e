"""CPython's private structures, and the machine code that all object programs share."""
