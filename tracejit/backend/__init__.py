"""From loop nests to machine code. Nothing else imports Numba."""
