"""Find, select and load the benchmark's programs."""

import ast
import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parent
SUITE_FOLDERS = {
    "workloads": ("workloads", "extras"),
    "classics": ("classics",),
    "applications": ("applications",),
    "everyday": ("everyday",),
}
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
APPLICATION_FAMILIES = ("objects", "containers", "integers", "solvers", "tables", "large", "grids")
FAMILIES = MAIN_FAMILIES + SIDE_FAMILIES + APPLICATION_FAMILIES
#: These call code that cannot be traced, so graph breaks are expected.
LENIENT_FAMILIES = ("mixed", "variants", *APPLICATION_FAMILIES)


@dataclass(frozen=True)
class Program:
    """A module that defines `FAMILY`, `inputs(scale, seed)` and `run`."""

    path: Path
    family: str
    suite: str
    #: A package that it imports and that is not installed, if there is one.
    missing: str | None = None

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def strict(self) -> bool:
        return self.family not in LENIENT_FAMILIES

    @property
    def is_application(self) -> bool:
        return self.suite in ("applications", "everyday")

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


def _read(path: Path, suite: str) -> Program:
    """Describe a program from its source, since its imports may be slow or missing."""
    family, imports = "", []
    for statement in ast.parse(path.read_text()).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="FAMILY")], value=ast.Constant(value=str(name))):
                family = name
            case ast.Import(names=names):
                imports += [each.name for each in names]
            case ast.ImportFrom(module=str(name)):
                imports.append(name)
    packages = (name.partition(".")[0] for name in imports)
    missing = next((name for name in packages if not importlib.util.find_spec(name)), None)
    return Program(path, family, suite, missing)


def _suite(suite: str) -> list[Program]:
    paths = [path for folder in SUITE_FOLDERS[suite] for path in (ROOT / folder).glob("[!_]*.py")]
    found = (_read(path, suite) for path in paths)
    return sorted(found, key=lambda each: (FAMILIES.index(each.family), each.name))


def all_programs() -> list[Program]:
    """Return every program but the applications, ordered by suite, family and name."""
    return _suite("workloads") + _suite("classics")


def applications() -> list[Program]:
    """Return the whole programs, of which only parts need to compile."""
    return _suite("applications") + _suite("everyday")


def select(words: Sequence[str], suite: str) -> list[Program]:
    """Return the named programs and applications' families, and other families of `suite`."""
    programs = all_programs() + applications()
    known = {program.name for program in programs}.union(FAMILIES)
    if unknown := [word for word in words if word not in known]:
        raise ValueError(f"no program or family is called {', '.join(unknown)}")
    chosen = [
        program
        for program in programs
        if program.name in words
        or (program.suite == "applications" and suite != "everyday" and program.family in words)
        or (suite in (program.suite, "all") and (not words or program.family in words))
    ]
    if not chosen:
        raise ValueError(f"the {suite} suite has no program in {', '.join(words)}")
    return chosen
