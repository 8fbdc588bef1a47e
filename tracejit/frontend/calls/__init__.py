"""What operators, builtins and library functions do to symbolic values.

`interpreter/callees.py` picks one of these for each call:

- `operators`, `subscripts`: Python's operators and truth, and `container[key]`.
- `builtin_functions`, `iterables`, `stdlib`: tables of handlers, by function.
- `methods`: methods written in C, such as those of arrays, lists and dicts.
- `lowered`: the primitives and composites of `ops/`.
- `wrapped`, `record_functions`: the same for calls that take or make dates or records.
- `callbacks`, `nditer`: `np.vectorize` and the like, with the user's function inlined.
- `forms`, `distributions`, `sparse`: SciPy's functions and objects.
- `foreign_ufuncs`: which ufuncs of other packages a kernel may call.
- `draws`: random numbers that a kernel can draw.
- `library`: NumPy functions with no lowering, which the driver calls. `pure_scipy` adds SciPy's.
"""
