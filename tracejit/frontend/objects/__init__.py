"""Python's objects as symbolic values: what reading, changing and merging them records.

- `abstract_values`, `lattice`: what a variable may hold where several paths meet, and joining that.
- `merging`: branching, and joining the paths again.
- `containers`, `container_reads`, `container_writes`: lists, tuples and dicts.
- `sequences`: iteration, as a length and an item for each position.
- `wrapped`, `records`, `dates`, `strings`: structured arrays, their fields, and dates.
- `attributes`, `assigning`: attribute lookup and assignment, by Python's descriptor rules.
- `scopes`: globals and closure cells.
- `places`, `promotion`: keeping what a loop writes to any of those in variables.
- `arraylikes`, `flattening`: memmaps, masked arrays, and pandas' and xarray's objects.
"""
