"""LLVM's slow calls, made without llvmlite's lock, so that several threads can compile at once.

llvmlite holds one lock around every call, since Numba keeps all its modules in one LLVM context.
LLVM itself asks only that no two threads share a context, a target machine or a pass pipeline. Here
each module has its own context and pipeline, and each thread its own target machine. So optimising
and generating code can go straight to the C function that llvmlite wraps. All other calls, which
are brief, still take the lock.

That function is private to llvmlite. If it moves, the calls take the lock, and run one at a time.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from tracejit.backend.binding import llvm
from tracejit.locks import RLock

_lib = llvm.ffi.lib


def llvm_lock() -> Any:
    """llvmlite's own lock, which the garbage collector takes too; None if it has moved."""
    return getattr(getattr(_lib, "_lock", None), "_lock", None)


def c_function(name: str) -> Any:
    """The C function behind llvmlite's wrapper, or else the wrapper."""
    wrapper = getattr(_lib, name)
    return getattr(wrapper, "_cfn", wrapper)


def may_wait_for_llvm() -> bool:
    """Whether this thread may wait for another to compile. A signal handler may hold the lock."""
    is_owned = getattr(llvm_lock(), "_is_owned", None)
    return is_owned is not None and not is_owned()


class Machine:
    """A target machine for one thread at a time, with the methods of llvmlite's that are slow."""

    def __init__(self, machine: Any) -> None:
        self._machine = machine
        self._triple, self._layout = machine.triple, str(machine.target_data)
        #: Held in place of llvmlite's lock, so that a fork can still wait for a call to end.
        self.busy = RLock()

    def optimise(self, module: Any, options: Any, pipeline: Callable[[Any], Any]) -> None:
        """Run the passes that `pipeline` gets from a builder with these tuning options."""
        module.triple, module.data_layout = self._triple, self._layout
        with llvm.create_pass_builder(self._machine, options) as builder:
            passes = pipeline(builder)
            self._call("LLVMPY_RunNewModulePassManager", passes, module, builder)
            _free(passes)

    def emit_object(self, module: Any) -> bytes:
        with llvm.ffi.OutputString() as error:
            buffer = self._call("LLVMPY_TargetMachineEmitToMemory", self._machine, module, 1, error)
            if not buffer:
                raise RuntimeError(str(error))
        try:
            start, size = _lib.LLVMPY_GetBufferStart(buffer), _lib.LLVMPY_GetBufferSize(buffer)
            return ctypes.string_at(start, size)
        finally:
            _lib.LLVMPY_DisposeMemoryBuffer(buffer)

    def emit_assembly(self, module: Any) -> str:
        return str(self._machine.emit_assembly(module))

    def _call(self, name: str, *args: Any) -> Any:
        function = c_function(name)
        if function is getattr(_lib, name):
            return function(*args)
        with self.busy:
            return function(*args)


def _free(passes: Any) -> None:
    """llvmlite's `close` finds the wrong base class's `_dispose`, and leaks the pipeline."""
    dispose = getattr(getattr(llvm.newpassmanagers, "NewPassManager", None), "_dispose", None)
    if dispose:
        dispose(passes)
        passes.detach()
