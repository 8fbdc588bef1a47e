"""Finished traces in the disk cache, so that a later process need not trace at all.

`traces` stores and loads them, under a `key` made from the call. `pickling` serialises them, and
`user_data` keeps the user's strings and numbers from being stored in clear.
"""
