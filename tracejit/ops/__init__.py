"""NumPy's and Python's numeric operations, recorded as nodes of a trace.

Each function here takes a `recorder.Recorder` and symbolic operands, and records nodes that give
NumPy's result, with its dtype and memory order. It raises `Unsupported` to leave the call to NumPy.

    table, lowerings           which functions have a lowering
    facts                      proves, guards or checks conditions on sizes and indices
    numbers, python_math       Python's numbers, and the `math` module
    complex_math               the `cmath` module
    elementwise                ufuncs and operators
    reductions                 `ufunc.reduce`, `argmin` and `argmax`
    products, einsum           matrix products and small linear algebra
    creation                   new arrays, copies and casts
    views, reshaping           transposing, broadcasting and reshaping
    indexing, stores, masks    reading and writing elements
    records                    the fields of structured arrays, and copies of records
    dates/                     dates and durations, as arithmetic on integers
    layout                     the memory order of a result
    limits                     the dtypes, ranks, casts and integers that can be traced
    library/                   composites: NumPy's other functions, written in plain NumPy
    scipy_library/             composites for SciPy's functions, distributions and sparse matrices
    arraylikes/                composites for masked arrays, pandas and xarray
    intrinsics                 the steps that composites need and NumPy has no name for
"""
