"""NumPy's and Python's numeric operations, recorded as nodes of a trace."""
