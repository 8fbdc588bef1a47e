"""Running a script or a module as `__main__`, in the way that the `python` command does.

An exception is left to reach the interpreter, which alone knows what to do with each: the status of
a `SystemExit`, dying by SIGINT after a `KeyboardInterrupt`, `python -i`. Our own frames are only
cut from its traceback.
"""

from __future__ import annotations

import builtins
import contextlib
import os
import runpy
import sys
import types
from collections.abc import Callable, Sequence
from importlib.machinery import BuiltinImporter, SourceFileLoader
from typing import Any

from tracejit.hidden_frames import is_ours

Instrument = Callable[[types.CodeType], types.CodeType]

#: The command's own `__main__`. CPython borrows its dict, and would crash at the end without it.
_replaced: list[types.ModuleType] = []


def run_script(name: str, arguments: Sequence[str], instrument: Instrument | None = None) -> None:
    """Like `python name`, for a source file, or a folder or zip file with a `__main__.py`."""
    path = os.path.join(os.getcwd(), name)
    sys.argv = [name, *arguments]
    if _is_importable_from(path):
        sys.path[: not sys.flags.safe_path] = [path]
        _run(_run_module, "__main__", False)
    else:
        _put_first_on_path(os.path.dirname(os.path.realpath(path)))
        _run(_run_file, path, instrument)


def run_module(name: str, arguments: Sequence[str]) -> None:
    """Like `python -m name`."""
    sys.argv = ["-m", *arguments]
    _put_first_on_path(os.getcwd())
    _run(_run_module, name, True)


#: What `python -m` itself calls. `runpy.run_module` would take the module out of `sys.modules`
#: while its threads and exit handlers still need it.
_run_module = runpy._run_module_as_main  # type: ignore[attr-defined]


def _is_importable_from(path: str) -> bool:
    for hook in sys.path_hooks:
        with contextlib.suppress(ImportError):
            return hook(path) is not None
    return False


def _put_first_on_path(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _run_file(path: str, instrument: Instrument | None) -> None:
    namespace = vars(sys.modules["__main__"])
    namespace.update(__loader__=SourceFileLoader("__main__", path), __file__=path, __cached__=None)
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    try:
        exec(instrument(code) if instrument else code, namespace)
    finally:
        for stream in (sys.stderr, sys.stdout):
            with contextlib.suppress(Exception):  # The script may have closed or replaced it.
                stream.flush()


def _run(start: Callable[..., object], *arguments: Any) -> None:
    _replaced.append(sys.modules["__main__"])
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main)["__loader__"] = BuiltinImporter
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    vars(main)["__builtins__"] = builtins
    try:
        start(*arguments)
    except BaseException as error:
        if not isinstance(error, SystemExit):
            _report_as(error, error.__traceback__)
        raise


def _report_as(error: BaseException, traceback: types.TracebackType | None) -> None:
    """Have `sys.excepthook` given the program's part of `traceback`, whatever is added to it."""
    while traceback and is_ours(traceback.tb_frame.f_code.co_filename):
        traceback = traceback.tb_next
    hook = sys.excepthook

    def report(cls: type[BaseException], raised: BaseException, _: object) -> None:
        sys.excepthook = hook
        if raised is error:
            sys.last_traceback = traceback
            BaseException.with_traceback(raised, traceback)  # Its class may forbid assignments.
        hook(cls, raised, raised.__traceback__)

    sys.excepthook = report
