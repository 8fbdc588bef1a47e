"""The symbolic interpreter: it walks bytecode, and records branches and loops as regions."""
