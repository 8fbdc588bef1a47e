"""Build and call small native functions, for the tests of the backend's loader and runtime."""

import ctypes
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from tracejit.backend import machine
from tracejit.backend.builder import Module

C_TYPES = {
    "void": None,
    "i32": ctypes.c_int32,
    "i64": ctypes.c_int64,
    "ptr": ctypes.c_void_p,
    "double": ctypes.c_double,
}


def define(returns, *parameters, module=None):
    return (module or Module()).function("f", returns, parameters, public=True)


def compiled(fn, cache=False):
    """A callable that releases the GIL."""
    loaded = machine.load(fn.module, cache=cache)
    parameters = (C_TYPES[parameter.elem] for parameter in fn.parameters)
    function = ctypes.CFUNCTYPE(C_TYPES[fn.returns], *parameters)(loaded[fn.name])
    function.loaded = loaded
    return function


def external(name, returns, *parameters):
    fn = define(returns, *parameters)
    result = fn.call(name, returns, *fn.parameters)
    fn.ret(None if returns == "void" else result)
    return compiled(fn, cache=True)


def scaling(factor):
    fn = define("double", "double")
    fn.ret(fn.parameters[0] * factor)
    return fn


def run_python(source, **variables):
    """Run a script that has this module's names, and return what it prints."""
    here = Path(__file__).parent
    result = subprocess.run(
        [sys.executable, "-c", "from native_code import *\n" + textwrap.dedent(source)],
        env={**os.environ, "PYTHONPATH": f"{here}{os.pathsep}{here.parent}", **variables},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
