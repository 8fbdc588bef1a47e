from autodiff.modes import mode  # noqa: F401
