"""Machine code that serves a whole call of a jitted function, with no Python frame of ours.

A *shortcut* is a function and a table of words for it. It is called as

    PyObject *shortcut(int64_t *table, PyObject **arguments, Py_ssize_t count, PyObject *keywords)

and gives a result, null for an exception, or `MISSED` if the call is not one that it serves.

    table     a shortcut's table, and the objects that it keeps alive
    objects   reading the fields of Python objects
    dicts     finding strings in dicts
    writer    writing a shortcut that reads, tests and builds Python objects
    shapes    the classes and sizes of a call's arguments
    plain     the shortcut that only counts a call and hands it to the plain function
    front     the code that every call meets first, which tries a function's shortcuts in turn
"""
