"""Which modules are compiled without a decorator."""

from __future__ import annotations

import os

from tracejit import origins


class Selection:
    """The user's own files below some folders, and some packages wherever they are installed."""

    def __init__(self) -> None:
        #: Real paths, each with a separator at its end.
        self.folders: tuple[str, ...] = ()
        #: The dotted names of packages or modules.
        self.packages: tuple[str, ...] = ()

    def add(self, folders: tuple[str, ...], packages: tuple[str, ...]) -> None:
        real = (os.path.join(os.path.realpath(folder), "") for folder in folders)
        self.folders = tuple(dict.fromkeys((*self.folders, *real)))
        self.packages = tuple(dict.fromkeys((*self.packages, *packages)))

    def covers(self, name: str, file: str) -> bool:
        """Whether the module with this name and source file is selected."""
        if name.partition(".")[0] in NEEDED_TO_COMPILE:
            return False
        if any(f"{name}.".startswith(f"{package}.") for package in self.packages):
            return origins.package_of(file) != origins.PLATFORM
        return self.is_below_folders(file)

    def is_below_folders(self, file: str) -> bool:
        """A virtual environment, or Python itself, may lie there too, and does not count."""
        return os.path.abspath(file).startswith(self.folders) and origins.is_users(file)


#: The compiler runs on these, so their loops must not call it.
NEEDED_TO_COMPILE = frozenset({"tracejit", "numpy", "numba", "llvmlite", "platformdirs"})
