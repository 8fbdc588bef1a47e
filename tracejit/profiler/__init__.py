"""`tracejit run --profile`: where a program's time went, and what to change.

- `sampler`: a thread that looks at the program's stacks. It is all that runs beside the program.
- `source`: the loops and functions around a line.
- `attribution`: from samples to the user's lines, and why each ran as it did.
- `advice`: the one change that would gain most.

`report/profile.py` presents the result.
"""
