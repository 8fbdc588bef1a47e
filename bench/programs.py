"""Find, select and load the benchmark's programs."""

import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parent
SUITE_FOLDERS = {"workloads": ("workloads", "extras"), "unseen": ("unseen",)}
MAIN_FAMILIES = (
    "elementwise",
    "reduction",
    "stencil",
    "loop",
    "scalar",
    "indexing",
    "library",
    "mixed",
)
#: Reported, but left out of the overall figures.
SIDE_FAMILIES = ("tiny", "variants")
FAMILIES = MAIN_FAMILIES + SIDE_FAMILIES
#: These call code that cannot be traced, so graph breaks are expected.
LENIENT_FAMILIES = ("mixed", "variants")


@dataclass(frozen=True)
class Program:
    """A module that defines `FAMILY`, `inputs(scale, seed)` and `run`."""

    path: Path
    family: str
    suite: str

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def strict(self) -> bool:
        return self.family not in LENIENT_FAMILIES

    def load(self) -> ModuleType:
        """Return a fresh copy of the module, which an engine is free to patch."""
        return _load_module(self.path)


def _load_module(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"bench_program_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python module")
    module = importlib.util.module_from_spec(spec)
    # torch.compile finds a function's globals by importing its module by name.
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


def all_programs() -> list[Program]:
    """Return every program, ordered by suite, family and name."""
    programs = []
    for suite, folders in SUITE_FOLDERS.items():
        paths = [path for folder in folders for path in (ROOT / folder).glob("[!_]*.py")]
        found = [Program(path, _load_module(path).FAMILY, suite) for path in paths]
        programs += sorted(found, key=lambda each: (FAMILIES.index(each.family), each.name))
    return programs


def select(words: Sequence[str], suite: str) -> list[Program]:
    """Return the named programs, wherever they are, and the named families of `suite`."""
    programs = all_programs()
    known = {program.name for program in programs}.union(FAMILIES)
    if unknown := [word for word in words if word not in known]:
        raise ValueError(f"no program or family is called {', '.join(unknown)}")
    chosen = [
        program
        for program in programs
        if program.name in words
        or (suite in (program.suite, "all") and (not words or program.family in words))
    ]
    if not chosen:
        raise ValueError(f"the {suite} suite has no program in {', '.join(words)}")
    return chosen
