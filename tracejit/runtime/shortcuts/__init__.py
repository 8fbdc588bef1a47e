"""Calls that are so short, and so many, that the cost of the call itself matters.

Every few hundred calls, one is *reviewed*. Its trace may then get a *shortcut*: machine code that
serves such calls with no Python frame of ours (`backend/calls/`).

    chain          one function's shortcuts, and when they are made and dropped
    review         which of them suits a trace, if either does
    native_guard   a trace's entry guard as machine code
    native_driver  the shortcut that tests that guard, calls the kernel and builds the result

The other shortcut is for a trace that has nothing to gain. The function is then *settled* for
arguments like these: it runs plain, without a guard.
"""
