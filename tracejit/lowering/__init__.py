"""From a kernel's array operations to scheduled loop nests over scalars."""
