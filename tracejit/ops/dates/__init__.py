"""`datetime64` and `timedelta64`, as arithmetic on the int64 *ticks* that NumPy stores.

Kernels see only the integers. NumPy is asked which units an operation works in, and whether it is
allowed at all. Where it would warn or raise on some values, a check exits to it.

    ticks         the operands, NaT, and views between dates and their ticks
    units         changes of unit, through the calendar for months and years
    arithmetic    the ufuncs
    functions     NumPy's other functions, by the table `FUNCTIONS`
"""
