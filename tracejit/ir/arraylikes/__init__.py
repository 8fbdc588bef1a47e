"""Array-likes at run time: taking one apart, and putting one together.

An array-like is plain arrays plus labels. A guard calls its kind's `flatten`, kernels work on the
arrays, and `unflatten` has the library's own constructor make the result.

- `kinds`: the table of the classes that are array-likes.
- `parts`: what `flatten` gives besides arrays.
- `masked`, `series`, `labelled`: the functions for `numpy.ma`, pandas and xarray. Only these name
  the libraries' private attributes, and none of them imports pandas or xarray first.

`ops/arraylikes/` has the operations, and `frontend/objects/arraylikes.py` joins the two.
"""
