"""Hand a program to each compiler, with no adaptation that is specific to the program.

Each adapter does its imports before it returns, which keeps them off the clock. The exception is
tracejit on an application, which is timed as its user would meet it.
"""

import importlib
import importlib.util
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import pypy
from bench.programs import Program

ENGINES = ("tracejit", "numba", "jax", "torch", "pypy")

Function = Callable[..., Any]


def installed_engines() -> list[str]:
    return [
        engine
        for engine in ENGINES
        if (pypy.EXECUTABLE if engine == "pypy" else importlib.util.find_spec(engine))
    ]


def configurations(engine: str) -> tuple[str, ...]:
    """Return the ways to run an engine. It is credited with the fastest that is right."""
    return ("numba", "numba-parallel") if engine == "numba" else (engine,)


def adapt(program: Program, configuration: str) -> Function:
    """Return the program's `run` under an engine, or under a `module:decorator`."""
    match configuration:
        case "tracejit":
            return _with_tracejit(program)
        case "numba" | "numba-parallel":
            return _with_numba(program, parallel=configuration == "numba-parallel")
        case "jax":
            return _with_jax(program)
        case "torch":
            return _with_torch(program)
    module, _, decorator = configuration.partition(":")
    return getattr(importlib.import_module(module), decorator)(program.load().run)


def _with_tracejit(program: Program) -> Function:
    import tracejit

    if program.is_application:
        return tracejit.jit(program.load().run)

    import numba  # noqa: F401 (tracejit would import these during the first call)

    import tracejit.backend.emit
    import tracejit.frontend.tracer
    import tracejit.passes.pipeline
    import tracejit.runtime.program
    import tracejit.runtime.tracing

    return tracejit.jit(program.load().run, strict=program.strict)


def _with_numba(program: Program, *, parallel: bool) -> Function:
    import numba

    module = program.load()
    for name, value in list(vars(module).items()):
        if inspect.isfunction(value) and value.__module__ == module.__name__:
            setattr(module, name, numba.njit(value, parallel=parallel))
    return module.run


def _with_jax(program: Program) -> Function:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.devices()  # Starting the runtime counts as importing.
    module = program.load()
    module.np = jax.numpy
    jitted = None

    def call(*arguments: Any) -> Any:
        nonlocal jitted
        if jitted is None:
            static = [
                position
                for position, argument in enumerate(arguments)
                if not all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(argument))
            ]
            jitted = jax.jit(module.run, static_argnums=static)
        return jax.block_until_ready(jitted(*arguments))

    return call


def _with_torch(program: Program) -> Function:
    import torch
    import torch._inductor.compile_fx

    return torch.compile(program.load().run)
