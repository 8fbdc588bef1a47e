"""Turn IR text into object code. The only module that touches Numba.

Numba's ahead-of-time code generator is used, not its JIT one, which never frees a
module. That interface is private, so it is probed, and llvmlite alone serves where it
differs. Callers hold `machine`'s lock.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite

from tracejit.backend.binding import llvm
from tracejit.backend.resources import MIB, require_executable_memory, require_room
from tracejit.backend.target import Target, host
from tracejit.ir.originals import np

logger = logging.getLogger("tracejit")

#: LLVM takes about 5 MiB, and 30 bytes for each byte of IR. These leave a wide margin.
_BASE_BYTES, _BYTES_PER_CHARACTER = 32 * MIB, 128
#: Importing Numba takes about 20 MiB, and compiling must still be possible afterwards.
_NUMBA_BYTES = 32 * MIB + _BASE_BYTES


def object_code(text: str) -> bytes:
    """Compile for the host."""
    require_executable_memory()  # Otherwise the time would be wasted.
    emit = _emitter()
    with _parsed(text) as module:
        return emit(module)


@functools.cache
def fingerprint() -> str:
    """A digest of all that could change the object code for a given text."""
    versions = sys.version, np.__version__, llvmlite.__version__, llvm.llvm_version_info
    digest = hashlib.sha256(repr((host(), versions)).encode())
    # This file holds the pipeline and options. Numba's version is read, not imported.
    sources = [Path(__file__)]
    numba = importlib.util.find_spec("numba")
    if numba and numba.origin:
        sources.append(Path(numba.origin).with_name("_version.py"))
    for source in sources:
        with contextlib.suppress(OSError):
            digest.update(source.read_bytes())
    return digest.hexdigest()


def llvm_lock() -> Any:
    """llvmlite's own lock, which the garbage collector takes too; None if it has moved."""
    return getattr(getattr(llvm.ffi.lib, "_lock", None), "_lock", None)


def assembly(text: str, target: Target) -> str:
    machine = _target_machine(target)
    with _parsed(text) as module:
        _optimise(module, machine)
        return str(machine.emit_assembly(module))


@contextlib.contextmanager
def _parsed(text: str) -> Iterator[Any]:
    require_room(_BASE_BYTES + _BYTES_PER_CHARACTER * len(text), "LLVM")
    # A context keeps every constant and type that it has seen, so each module has its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        yield module


def _machine_options(target: Target) -> dict[str, Any]:
    # The small code model reaches constants relative to the instruction pointer. The
    # large one, usual in a JIT, spends an instruction and a register on each.
    return {
        "cpu": target.cpu,
        "features": target.settings,
        "opt": 2,
        "reloc": "pic",
        "codemodel": "default",
    }


@functools.cache
def _target_machine(target: Target) -> Any:
    if target.triple != host().triple:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(target.triple).create_target_machine(**_machine_options(target))


def _optimise(module: Any, machine: Any) -> None:
    """Run LLVM's O1 pipeline, without the vectorisers, which invent floating-point flags.

    A hand-picked list would be shorter, but llvmlite offers LICM, EarlyCSE and loop load
    elimination only inside the stock pipelines, and without the last a recurrence such as
    Gauss-Seidel runs at half Numba's speed. O2 and O3 take longer for code no faster.
    """
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    with llvm.create_pass_builder(machine, options) as builder:
        passes = builder.getModulePassManager()
        passes.run(module, builder)
        _free(passes)


def _free(passes: Any) -> None:
    """llvmlite's `close` finds the wrong base class's `_dispose`, and leaks the pipeline."""
    dispose = getattr(getattr(llvm.newpassmanagers, "NewPassManager", None), "_dispose", None)
    if dispose:
        dispose(passes)
        passes.detach()


@functools.cache
def _emitter() -> Callable[[Any], bytes]:
    require_room(_BASE_BYTES, "LLVM")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()  # for inline assembly
    try:
        emit = _numba_emitter()
        with _parsed("define void @tj_probe() { ret void }") as module:
            if b"tj_probe" not in emit(module):
                raise RuntimeError("the object code lacks its function")
    except Exception as error:
        logger.info("Numba's code generator is not usable (%r); using llvmlite's.", error)
        return _emit_with_llvmlite
    return emit


def _emit_with_llvmlite(module: Any) -> bytes:
    machine = _target_machine(host())
    _optimise(module, machine)
    return bytes(machine.emit_object(module))


def _numba_emitter() -> Callable[[Any], bytes]:
    require_room(_NUMBA_BYTES, "importing Numba")
    from numba.core import codegen

    numba: Any = codegen

    class Library(numba.AOTCodeLibrary):  # type: ignore[misc]
        def compile(self, module: Any) -> bytes:
            # This stands in for `finalize`, which runs O3 with the vectorisers.
            self._final_module = module
            _optimise(module, self.codegen._tm)
            self._finalize_final_module()
            return bytes(self.emit_native_object())

    class Codegen(numba.AOTCPUCodegen):  # type: ignore[misc]
        _library_class = Library

        def _customize_tm_options(self, options: dict[str, Any]) -> None:
            options.update(_machine_options(host()))

    generator = Codegen("tracejit")
    return lambda module: bytes(generator.create_library("kernel").compile(module))
