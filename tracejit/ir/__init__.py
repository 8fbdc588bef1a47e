"""The IR of every stage: the tables of ops, then values, nodes, a printer and verifiers."""
