"""Python's objects as symbolic values: containers, attributes, scopes, and merging them."""
