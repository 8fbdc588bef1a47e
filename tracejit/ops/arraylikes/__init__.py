"""Operations on array-likes, as composites over their arrays.

While it is traced, an array-like is a *form*: a named tuple of its parts. Each module here serves
one class of `ir/arraylikes/kinds.py`, and is imported when the tracer first meets that class. It
has the class of the form, as `FORM`, and a table of composites, as `RULES` (see `steps.Rules`).

A composite gets forms in place of array-likes. It returns a new form for a new object, and the
form that it was given for the same object. If it declines, the library does the whole operation.

    steps                                  the table, and what the composites share
    memmaps                                where an `np.memmap` is as good as a plain array
    masked, masked_*                       `numpy.ma`
    series, frames                         pandas
    labelled, datasets                     xarray
    skipping                               reductions that skip NaN, for pandas and xarray
"""
