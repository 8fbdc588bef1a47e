"""Traces and verdicts in the disk cache, so that a later process need not trace at all.

    archive     what one function stores, and which of it serves a call
    key         the key of a call, under which `traces` keeps a file of them
    libraries   names a library's objects, for the key and for pickles
    pickling    serialises a trace, and `lessons` what the profile has learnt
    user_data   keeps the user's strings and numbers from being stored in clear

Nothing here imports the tracer or the optimiser, which a process that only loads has no use for.
"""
