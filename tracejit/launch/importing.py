"""The import hook, which instruments selected modules and acts on a few libraries once loaded.

It finds nothing itself. It asks the finders behind it, and changes only the loader of what they
find. Bytecode is instrumented after `__pycache__` has been read or written, so that never holds it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, FrameType, ModuleType
from typing import Any

from tracejit.hidden_frames import calls_unseen
from tracejit.launch.instrumenting import instrument
from tracejit.launch.selection import NEEDED_TO_COMPILE, Selection

Action = Callable[[ModuleType], None]


class Finder:
    """The entry in `sys.meta_path`. `actions` has something to do to each of some modules."""

    def __init__(self, selection: Selection, actions: Mapping[str, Action]) -> None:
        self._selection, self._actions = selection, actions

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
            for name, action in self._actions.items():
                if (module := sys.modules.get(name)) is not None:
                    action(module)

    @calls_unseen("find")
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        finders = list(sys.meta_path)
        for finder in finders[finders.index(self) + 1 :] if self in finders else ():
            find = getattr(finder, "find_spec", None)
            if find is None:
                return None  # Only the import system can ask a finder of the old kind.
            spec: ModuleSpec | None = find(name, path, target)
            if spec is not None and path is None and self._is_in_the_way(spec):
                spec = self._past_the_user(name)
            if spec is not None:
                self._adapt(spec)
                return spec
        return None

    def _is_in_the_way(self, spec: ModuleSpec) -> bool:
        """Whether the compiler, in importing `queue` or `coverage`, would run the user's file."""
        if not (spec.has_location and self._selection.is_below_folders(spec.origin or "")):
            return False
        frame: FrameType | None = sys._getframe(2)
        while frame is not None and not self._selection.is_below_folders(frame.f_code.co_filename):
            package = str(frame.f_globals.get("__package__")).partition(".")[0]
            if frame.f_code.co_name == "<module>" and package in NEEDED_TO_COMPILE - {"numpy"}:
                return bool(frame.f_globals["__name__"] != "__main__")
            frame = frame.f_back
        return False

    def _past_the_user(self, name: str) -> ModuleSpec:
        for entry in sys.path:
            spec = PathFinder.find_spec(name, [entry])
            if spec and spec.origin and not self._selection.is_below_folders(spec.origin):
                return spec
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    def _adapt(self, spec: ModuleSpec) -> None:
        loader = spec.loader
        if type(loader) is not SourceFileLoader:
            return
        if spec.name in self._actions:
            spec.loader = _ActingLoader(loader, self._actions[spec.name])
        elif self._selection.covers(spec.name, loader.path):
            spec.loader = InstrumentingLoader(loader.name, loader.path)


class InstrumentingLoader(SourceFileLoader):
    @calls_unseen("SourceFileLoader")
    def get_code(self, fullname: str) -> CodeType | None:
        code = SourceFileLoader.get_code(self, fullname)
        return code and instrument(code)


class _ActingLoader(SourceFileLoader):
    """Runs an action on a module that it has loaded, and leaves it with the ordinary loader."""

    def __init__(self, loader: SourceFileLoader, action: Action) -> None:
        super().__init__(loader.name, loader.path)
        self._ordinary, self._action = loader, action

    @calls_unseen("_ordinary")
    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._ordinary
        self._ordinary.exec_module(module)
        self._action(module)
