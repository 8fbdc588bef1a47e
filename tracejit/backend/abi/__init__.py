"""The private binary interfaces of NumPy that kernels use, each probed before it is trusted."""
