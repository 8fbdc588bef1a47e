"""The private binary interfaces of NumPy that kernels use, each probed before it is trusted.

`layouts` has the offsets of the fields of arrays and scalars. `ufunc_loops` finds and calls the
inner loop of a ufunc. `kernel_calls` is our own interface, between a kernel and the runtime.
"""
